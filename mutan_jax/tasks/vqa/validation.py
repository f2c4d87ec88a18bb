"""Validating without Python's work on each question: a table of scores, and answers from resident features."""

import collections
import functools
import math

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from mutan_jax.features.placement import Placement
from mutan_jax.features.resident import upload
from mutan_jax.metrics.report import question_scores, spellings
from mutan_jax.parallel import devices, hosts
from mutan_jax.parallel.devices import even_size
from mutan_jax.runs.overlap import ScoredSplit
from mutan_jax.runs.spec import Inputs
from mutan_jax.tasks.vqa.scoring import given_answers
from mutan_jax.tasks.vqa.spec import VqaSpec
from mutan_jax.training.step import Variables

_QUESTIONS_AT_ONCE = 8192  # On each device.


class ScoreTable:
    """For each question, the few classes that would score anything, and their scores."""

    def __init__(self, spec: VqaSpec, split: ScoredSplit) -> None:
        metric, classes = split.dataset.metric, spec.vocabulary.answers
        by_spelling = collections.defaultdict(set)
        for index, answer in enumerate(classes):
            for spelling in spellings(metric, answer):
                by_spelling[spelling].add(index)

        @functools.cache
        def near(answer: str) -> set[int]:
            return {index for spelling in spellings(metric, answer) for index in by_spelling.get(spelling, ())}

        given = given_answers(split)
        entries = [(row, index) for row, answers in enumerate(given) for index in set().union(*map(near, set(answers)))]
        self._count = len(given)
        self._rows, self._classes = np.array(entries, int).reshape(-1, 2).T
        pairs = [classes[index] for _, index in entries], [given[row] for row, _ in entries]
        self._scores = np.array(question_scores(*pairs, metric, spec.config.answers.rules))

    def scores(self, choices: Int[np.ndarray, "questions"]) -> Float[np.ndarray, "questions"]:
        return np.bincount(self._rows, self._scores * (choices[self._rows] == self._classes), self._count)


class ResidentQuestions:
    """A split whose questions and features all stay on the devices, so that one dispatch answers it."""

    def __init__(self, spec: VqaSpec, inputs: Inputs, placement: Placement) -> None:
        groups = spec.by_image(inputs.feature_rows)
        by_device = [groups[placement.owners[groups[:, 0]] == device] for device in range(len(placement.tables))]
        most, width = max(map(len, by_device)), groups.shape[1]
        at_once = even_size(most, max(1, spec.rows_at_once() // jax.local_device_count() // width))
        parts = even_size(math.ceil(most / at_once), max(1, _QUESTIONS_AT_ONCE // (at_once * width)))
        padded = [
            np.pad(own, [(0, most + -most % (parts * at_once) - len(own)), (0, 0)], constant_values=-1)
            for own in by_device
        ]
        # The axes are devices, chunks that share the encoder's work, parts of a chunk, images and their questions.
        self._questions = np.stack(padded).reshape(len(padded), -1, parts, at_once, width)
        self._count, own = len(inputs.tokens), hosts.share(len(padded))
        questions = self._questions[own]
        table = upload(inputs.store, placement.tables[own], placement.size, devices.mesh())
        self._arrays = (
            table,
            *devices.by_device((inputs.tokens[questions], placement.slots[questions[..., 0]]), devices.mesh()),
        )

        def choices(variables: Variables, arrays: tuple[Array, Array, Array]) -> Array:
            table, tokens, slots = (x[0] for x in arrays)

            def of_part(part: tuple[Array, Array]) -> Array:
                features = table[part[1]].reshape(-1, *inputs.store.shape)
                return spec.answer_groups(variables, (part[0], features)).argmax(axis=-1)

            def of_chunk(chunk: tuple[Array, Array]) -> Array:
                q = spec.encode(variables, chunk[0].reshape(-1, tokens.shape[-1]))
                return jax.lax.map(of_part, (q.reshape(parts, at_once, width, -1), chunk[1]))

            return jax.lax.map(of_chunk, (tokens, slots))[None]

        self._choices = spec.compiled(choices)

    def choices(self, variables: Variables) -> Int[np.ndarray, "questions"]:
        found = hosts.concatenate([np.asarray(self._choices(variables, self._arrays))])
        choices = np.zeros(self._count + 1, int)  # The last takes the padding.
        choices[self._questions] = found
        return choices[:-1]
