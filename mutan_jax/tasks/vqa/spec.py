"""A VQA model's loss, and its answers to a split's questions, alone or in an ensemble."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
import scipy.special
from jaxtyping import Array, Float, Int
from tqdm import tqdm

from mutan_jax.aliases import Batch, Report
from mutan_jax.errors import UserError
from mutan_jax.losses import ANSWER_LOSSES, answer_loss
from mutan_jax.metrics import accuracy
from mutan_jax.metrics.report import question_scores
from mutan_jax.models import VqaOutput
from mutan_jax.nn.dropout import Keys
from mutan_jax.nn.foreign import dropout_rng
from mutan_jax.parallel import devices, hosts
from mutan_jax.parallel.devices import even_size, slices
from mutan_jax.runs.overlap import ScoredSplit
from mutan_jax.runs.spec import Inputs, Member, Spec, Typical
from mutan_jax.tasks.vqa.choices import ABSENT, among_choices, choice_classes, choices_of
from mutan_jax.tasks.vqa.config import VqaConfig
from mutan_jax.tasks.vqa.groups import by_image
from mutan_jax.tasks.vqa.scoring import accuracy_lines, given_answers, question_types, require_answers
from mutan_jax.text.readers import EmbeddingReader
from mutan_jax.training.step import Variables

_QUESTIONS_AT_ONCE = 24_000  # More share more prefixes. These take about a gigabyte.
_CHOICE_QUESTIONS_AT_ONCE = 256  # With embedded answers, each meets the choices of all.
_COST_OF_A_GRID, _COST_OF_A_VECTOR = 12, 0.7  # In units of the work on one question after its encoder.
_QUESTION_LENGTHS = (0, 0, 2, 1477, 5504, 12489, 9721, 9108, 4735, 2380, 1269, 619, 353, 177, 102, 49, 34, 19, 14, 9)


class VqaSpec(Spec[VqaConfig]):
    TITLE, SCORE = "Visual question answering", "Accuracy"
    FINDINGS = "Accuracy in percent"
    TYPICAL = Typical(443_757, 82_783, 13_000, _QUESTION_LENGTHS, answers=2000, val_images=40_504)  # VQA v2.

    def with_published(self, variables: Variables) -> Variables:
        if self.tower and self.config.answers.embedded:
            embeddings = self.embed_answers(self.vocabulary.answers)
            variables["constants"]["answers"] = {"embeddings": embeddings, "mean": embeddings.mean(axis=0)}
        return super().with_published(variables)

    def embed_answers(self, answers: Sequence[str], cached: bool = True) -> Float[np.ndarray, "answers k"]:
        assert self.tower is not None
        reader = EmbeddingReader(self.tower)
        # SigLIP's tokenizer would drop the underscore of `trash_can`, and join the words.
        texts = [answer.replace("_", " ") for answer in answers]
        return (reader.read if cached else reader.uncached)(texts).astype(np.float32)

    def choice_logits(
        self, variables: Variables, inputs: Inputs, rows: np.ndarray, choices: Sequence[Sequence[str]]
    ) -> Float[np.ndarray, "rows choices"]:
        """A choice that is no class of a model with fixed answers gets the mean logit. Padding gets -inf."""
        offered = list(dict.fromkeys(itertools.chain(*choices)))
        places, size = choice_classes(choices, offered), even_size(len(rows), _CHOICE_QUESTIONS_AT_ONCE)
        embeddings = self.embed_answers(offered) if self.config.answers.embedded else None
        classes = self.classes_of(offered)

        def of_part(rows: np.ndarray, places: np.ndarray) -> np.ndarray:
            if embeddings is None:
                logits = self.logits(variables, inputs, rows, size)
                return np.take_along_axis(np.column_stack([logits, logits.mean(axis=1)]), classes[places], axis=1)
            own = with_answers(variables, embeddings[devices.pad_rows(places, size).ravel()])
            logits = self.logits(own, inputs, rows, size).reshape(len(rows), size, -1)
            return logits[np.arange(len(rows)), np.arange(len(rows))]

        logits = np.concatenate(list(map(of_part, slices(rows, size), slices(places, size), strict=True)))
        return np.where(places == ABSENT, -np.inf, logits)

    def classes_of(self, answers: Sequence[str]) -> Int[np.ndarray, "answers"]:
        """Finds each one's class, by its very spelling or else a like one, or gives `ABSENT`."""
        classes = list(enumerate(self.vocabulary.answers))[::-1]  # Of two spellings, the commoner wins.
        ids = {_loosely(answer): index for index, answer in classes} | {answer: index for index, answer in classes}
        return np.array([ids.get(answer, ids.get(_loosely(answer), ABSENT)) for answer in answers], int)

    def apply(self, variables: Variables, batch: Batch, keys: Keys = None) -> VqaOutput:
        inputs = batch["tokens"], batch["features"]
        return self.model.apply(variables, *inputs, keys=keys, rngs=dropout_rng(keys), method="__call__")

    def loss(self, variables: Variables, batch: Batch, keys: Keys, axis_name: str | None = None) -> dict[str, Array]:
        logits, config = self.apply(variables, batch, keys).logits, self.config.answers
        if "choices" in batch:
            logits = among_choices(logits, batch["choices"])
        if config.loss == "softmax":
            return {"loss": answer_loss(logits, batch["labels"], batch["weights"], config.smoothing)}
        targets = jnp.zeros_like(logits).at[jnp.arange(len(logits))[:, None], batch["labels"]].add(batch["weights"])
        return {"loss": ANSWER_LOSSES[config.loss](logits, targets)}

    def probabilities(self, logits: Float[np.ndarray, "... answers"]) -> Float[np.ndarray, "... answers"]:
        is_binary = self.config.answers.loss == "bce"
        return scipy.special.expit(logits) if is_binary else scipy.special.softmax(logits, axis=-1)

    def made_up_targets(self, images: np.ndarray) -> Batch:
        return {
            "labels": images[:, None] % len(self.vocabulary.answers),
            "weights": np.ones((len(images), 1), np.float32),
        }

    def evaluate(self, members: Sequence[Member], split: ScoredSplit, rules: str | None = None) -> Report:
        """Counts every question, whether or not the model could have given its answer."""
        return self._report(likeliest_answers(members, require_answers(split)), split, rules)

    def evaluate_each(self, members: Sequence[Member], split: ScoredSplit) -> tuple[Report, np.ndarray]:
        answers = likeliest_answers(members, require_answers(split))
        return self._report(answers, split), self.score_each(answers, split)

    def types_of(self, examples: pa.Table) -> list[str]:
        answer_types = examples["answer_type"].to_pylist()
        return answer_types if any(answer_types) else question_types(examples)

    def _report(self, answers: list[str], split: ScoredSplit, rules: str | None = None) -> Report:
        types = (split.examples[name].to_pylist() for name in ("answer_type", "question_type"))
        columns: list[list[Any]] = [answers, given_answers(split), *types]
        metric = split.dataset.metric, str(rules or self.config.answers.rules)

        def of_some(chosen: np.ndarray) -> Report:
            ours, theirs, *types = (list(itertools.compress(column, chosen)) for column in columns)
            return accuracy(ours, theirs, *metric, *types)

        return split.report(of_some)

    def score_each(self, predictions: Sequence[str], split: ScoredSplit) -> Float[np.ndarray, "questions"]:
        """Returns each answer's score, in percent."""
        scores = question_scores(predictions, given_answers(split), split.dataset.metric, self.config.answers.rules)
        return 100 * np.array(scores)

    def headline(self, report: Report) -> dict[str, float]:
        return {"accuracy": report["accuracy"]}

    def score_lines(self, report: Report) -> Iterator[str]:
        return accuracy_lines(report)

    def program(self, variables: Variables) -> tuple[Callable[[Array, Array], Array], str]:
        apply, axes = super().program(variables)
        return lambda tokens, features: cast(VqaOutput, apply(tokens, features)).logits, axes

    def logits(
        self, variables: Variables, inputs: Inputs, rows: np.ndarray, size: int
    ) -> Float[np.ndarray, "rows answers"]:
        """Takes up to `size` questions, which share the work on their prefixes and on their images."""
        at_once = size if getattr(self.model.encoder, "shares_work", False) else min(size, self.rows_at_once())
        parts = list(devices.map_batches(self._encode, variables, slices(inputs.tokens[rows], at_once), at_once))
        q, images = parts[0] if len(parts) == 1 else np.concatenate(parts), inputs.feature_rows[rows]
        groups = self.by_image(images)
        at_once = even_size(len(groups), math.ceil(self.rows_at_once() / groups.shape[1]))
        batches = ((q[part], inputs.store.gather(images[part[:, 0]])) for part in slices(groups, at_once))
        answered = devices.map_batches(self._answer, variables, batches, at_once)
        first = next(answered)
        logits = np.empty((len(rows), first.shape[-1]), np.float32)
        for part, found in zip(slices(groups, at_once), itertools.chain([first], answered), strict=True):
            logits[part] = found
        return logits

    def by_image(self, images: np.ndarray) -> Int[np.ndarray, "groups width"]:
        return by_image(images, _COST_OF_A_GRID if self.model.attention else _COST_OF_A_VECTOR)

    def encode(self, variables: Variables, tokens: Array) -> Array:
        def encode(model: Any) -> Array:
            shares_work = getattr(model.encoder, "shares_work", False)
            return model.encoder.encode_many(tokens) if shares_work else model.encode(tokens)

        return self.model.apply(variables, method=encode)

    def answer_groups(self, variables: Variables, batch: tuple[Float[Array, "images questions h"], Array]) -> Array:
        """What does not depend on the question is left out of the `vmap`, and so is done once."""
        q, features = batch
        return jax.vmap(lambda q: self.model.apply(variables, q, features, method="answer").logits, 1, 1)(q)

    @functools.cached_property
    def _encode(self) -> Callable:
        return self.compiled(self.encode)

    @functools.cached_property
    def _answer(self) -> Callable:
        return self.compiled(self.answer_groups)


def with_answers(variables: Variables, embeddings: Float[np.ndarray, "answers k"]) -> Variables:
    """Returns the variables of a model with embedded answers that scores these in place of its own."""
    constants = variables["constants"]
    return {**variables, "constants": constants | {"answers": constants["answers"] | {"embeddings": embeddings}}}


def _loosely(answer: str) -> str:
    return " ".join(answer.casefold().replace("_", " ").split())


def likeliest_answers(members: Sequence[Member], questions: pa.Table) -> list[str]:
    """Answers each question, and one that has choices with one of those."""
    choices = list(
        map(sorted, choices_of(questions))
    )  # Or a tie would go by their order, which may tell the right one.
    classes = members[0].spec.vocabulary.answers
    rows = np.flatnonzero(list(map(len, choices)))
    answers = [classes[index] for index in likeliest_classes(members)] if len(rows) < len(choices) else [""] * len(rows)
    if len(rows):
        own = rows[hosts.share(len(rows))]
        offered = [choices[row] for row in own]
        logits = (spec.choice_logits(variables, inputs, own, offered) for spec, variables, inputs, _ in members)
        picks = hosts.concatenate([functools.reduce(np.add, logits).argmax(axis=1)] if len(own) else [])
        for row, pick in zip(rows, picks, strict=True):
            answers[row] = choices[row][pick]
    return answers


def likeliest_classes(members: Sequence[Member]) -> Int[np.ndarray, "questions"]:
    """Answers each question by the mean logits of models that have the same answers. Each host answers its share."""
    first, _, inputs, name = members[0]
    for other in members:
        if other.spec.vocabulary.answers != first.vocabulary.answers:
            raise UserError(
                f"{name} and {other.name} have other lists of answers, so their logits cannot be averaged. "
                "Train an ensemble's members on the same first --data, with the same splits and answers.classes."
            )
    own = np.arange(len(inputs.tokens))[hosts.share(len(inputs.tokens))]
    size, choices = even_size(len(own), _QUESTIONS_AT_ONCE), []
    with tqdm(desc="answer", total=len(own), unit=" questions", leave=False, delay=2, disable=None) as bar:
        for rows in slices(own, size):
            logits = (spec.logits(variables, inputs, rows, size) for spec, variables, inputs, _ in members)
            choices.append(functools.reduce(np.add, logits).argmax(axis=-1))
            bar.update(len(rows))
    return hosts.concatenate(choices)
