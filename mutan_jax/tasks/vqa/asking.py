"""Answering new questions about new photos, many at a time. Each distinct photo is extracted once."""

import collections
import dataclasses
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from mutan_jax.errors import UserError
from mutan_jax.parallel.devices import ahead, pad_rows, power_of_two
from mutan_jax.runs.run import Image, Run
from mutan_jax.tasks.vqa.spec import VqaSpec
from mutan_jax.text.readers import Reading
from mutan_jax.training.step import Variables

_QUESTIONS_AT_ONCE = 64


@dataclasses.dataclass(frozen=True)
class Answer:
    """A model's reply to one question."""

    answer: str
    probabilities: dict[str, float]  # Of the likeliest answers, in falling order.
    unknown_words: list[str]
    attention: Float[np.ndarray, "glimpses rows columns"] | None  # Over `run.seen(photo)`.
    logits: Float[np.ndarray, "answers"]  # In the order of the choices, or else of the vocabulary's answers.
    dropped_words: list[str] = dataclasses.field(default_factory=list)  # Past the most that the model reads.


class Head(NamedTuple):
    """The `answers` that are offered, and their `columns` in the logits that the `variables` give."""

    variables: Variables
    answers: Sequence[str]
    columns: Any = slice(None)


def ask_each(
    run: Run[VqaSpec], apply: Callable, head: Head, images: Sequence[Image], questions: Sequence[str], top: int
) -> Iterator[tuple[int, Answer | UserError]]:
    """Yields each question's number with its answer, or with why it has none, in the order of their photos."""
    readings: dict[int, Reading] = {}
    by_image = collections.defaultdict(list)
    for number, (image, question) in enumerate(zip(images, questions, strict=True)):
        try:
            readings[number] = run.spec.reader.reading(question)
            by_image[os.fspath(image) if isinstance(image, str | os.PathLike) else id(image)].append(number)
        except UserError as error:
            yield number, error
    if not readings:
        return
    tokens = dict(zip(readings, run.spec.reader.queries([questions[number] for number in readings]), strict=True))
    failures: list[tuple[int, UserError]] = []

    def pairs() -> Iterator[tuple[int, np.ndarray]]:
        found = run.features_of_each([images[numbers[0]] for numbers in by_image.values()])
        for numbers, features in zip(by_image.values(), found, strict=True):
            if isinstance(features, UserError):
                failures.extend((number, features) for number in numbers)
            else:
                yield from ((number, features) for number in numbers)

    def started(part: tuple[tuple[int, np.ndarray], ...]) -> tuple[Sequence[int], tuple[int, ...], Any]:
        numbers, features = zip(*part, strict=True)
        batch = {"tokens": np.stack([tokens[number] for number in numbers]), "features": np.stack(features)}
        size = min(_QUESTIONS_AT_ONCE, power_of_two(len(readings)))
        return numbers, features[0].shape[:-1], apply(head.variables, pad_rows(batch, size))

    alike = (group for _, group in itertools.groupby(pairs(), key=lambda pair: pair[1].shape))
    parts = (part for group in alike for part in itertools.batched(group, _QUESTIONS_AT_ONCE, strict=False))
    for numbers, grid, outputs in ahead(map(started, parts), 1):
        logits, attention = jax.device_get(outputs)
        for row, number in enumerate(numbers):
            maps = None if attention is None else attention[row].reshape(-1, *grid)
            yield number, _answer(run.spec, head, logits[row, head.columns], maps, readings[number], top)
    yield from failures


def _answer(spec: VqaSpec, head: Head, logits: np.ndarray, attention: Any, reading: Reading, top: int) -> Answer:
    probabilities, likeliest = spec.probabilities(logits), np.argsort(-logits, kind="stable")
    return Answer(
        answer=head.answers[likeliest[0]],
        probabilities={head.answers[index]: float(probabilities[index]) for index in likeliest[:top]},
        unknown_words=reading.unknown_words,
        attention=attention,
        logits=logits,
        dropped_words=reading.dropped_words,
    )
