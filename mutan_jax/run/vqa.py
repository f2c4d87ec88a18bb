"""A trained VQA model, or several: asking one, and their answers to a split."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pyarrow as pa
from jax.typing import ArrayLike
from jaxtyping import Float

from mutan_jax import hosts
from mutan_jax.data.formats.vqa import submission_problem
from mutan_jax.data.learnt import ScoredSplit
from mutan_jax.errors import UserError
from mutan_jax.files import PathLike, as_path, write_json
from mutan_jax.fusion import with_rank_mask
from mutan_jax.run.base import Image, Run, inputs_of, same_split, scored_split
from mutan_jax.tasks.answerer import Answerer, Member, likeliest_answers
from mutan_jax.tasks.scoring import score_split

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Answer:
    answer: str
    probabilities: dict[str, float]  # Of the likeliest answers, in falling order.
    unknown_words: list[str]
    attention: Float[np.ndarray, "glimpses rows columns"] | None  # Over the photo's centre square.
    logits: Float[np.ndarray, "answers"]  # In the order of the vocabulary's answers.


class VqaRun(Run[Answerer]):
    def ask(
        self, image: Image, question: str, top: int = 5, rank_masks: Mapping[str, ArrayLike] | None = None
    ) -> Answer:
        """Answers a question about a photo (a file or a Pillow image), or about its features (an array).

        `rank_masks` has a factor for each rank term of the `fusion` or the `attention`: 0 switches it off.
        """
        tokens, unknown_words = self.vocabulary.encode_query(question, self.config.text.max_words)
        features, variables = self.features(image), self.variables
        for part, mask in (rank_masks or {}).items():
            variables = with_rank_mask(variables, mask, part)
        (logits,), attention = jax.device_get(self._apply(variables, {"tokens": tokens, "features": features}))
        probabilities, likeliest = np.asarray(jax.nn.softmax(logits)), np.argsort(-logits, kind="stable")
        return Answer(
            answer=self.vocabulary.answers[likeliest[0]],
            probabilities={self.vocabulary.answers[index]: float(probabilities[index]) for index in likeliest[:top]},
            unknown_words=unknown_words,
            attention=None if attention is None else attention.reshape(-1, *features.shape[1:-1]),
            logits=logits,
        )

    def evaluate(
        self, data: PathLike | None = None, split: str | None = None, rules: str | None = None
    ) -> dict[str, Any]:
        """Returns the accuracy over every question of a split. `data` and `rules` default to those of training."""
        return Ensemble([self]).evaluate(data, split, rules)

    def predict(
        self, data: PathLike | None = None, split: str = "test", out: PathLike | None = None
    ) -> list[dict[str, Any]]:
        """Returns the answer to every question of a split in the official results format, and writes it to `out`."""
        return Ensemble([self]).predict(data, split, out)

    @functools.cached_property
    def _apply(self) -> Callable:
        return jax.jit(self.blueprint.apply)


class Ensemble:
    """Runs that answer by their mean logits. Without `data`, each reads its own data set, so features may differ."""

    def __init__(self, runs: Sequence[VqaRun]) -> None:
        self._runs, first = runs, runs[0]
        for run in runs:
            if run.vocabulary.answers != first.vocabulary.answers:
                raise UserError(
                    f"{first.folder} and {run.folder} have other lists of answers, so their logits cannot be averaged. "
                    "Train an ensemble's members on the same first --data, with the same splits and answers.classes."
                )

    def evaluate(
        self, data: PathLike | None = None, split: str | None = None, rules: str | None = None
    ) -> dict[str, Any]:
        scored, members = open_annotated(self._runs, data, split)
        rules = str(rules or self._runs[0].config.answers.rules)
        return score_split(likeliest_answers(members), scored, rules)

    def predict(
        self, data: PathLike | None = None, split: str = "test", out: PathLike | None = None
    ) -> list[dict[str, Any]]:
        with hosts.together():
            if out is not None and hosts.is_leader():
                for run in self._runs:
                    run.require_output(out, data)
            dataset = same_split(self._runs, data, split)[0]
            questions = dataset.split(split)
        members = _members(self._runs, data, split, questions)
        if problem := submission_problem(dataset.name, split, len(questions)):
            logger.warning("%s", problem)
        pairs = zip(questions["question_id"].to_pylist(), likeliest_answers(members), strict=True)
        results = [{"question_id": question_id, "answer": answer} for question_id, answer in pairs]
        with hosts.together():
            if out is not None and hosts.is_leader():
                write_json(as_path(out), results, indent=None)
        return results


def open_annotated(
    runs: Sequence[VqaRun], data: PathLike | None, split: str | None
) -> tuple[ScoredSplit, list[Member]]:
    """Returns a split that can be scored, and how each run reads it."""
    scored = scored_split(runs, data, split)
    if not scored.examples["answers"][0].as_py():
        raise UserError(
            f"The {split} split of {scored.dataset.folder} has no answers. `mutan predict` writes a file to submit."
        )
    return scored, _members(runs, data, split or "val", scored.examples)


def _members(runs: Sequence[VqaRun], data: PathLike | None, split: str, questions: pa.Table) -> list[Member]:
    inputs = inputs_of(runs, data, split, questions)
    return [(run.blueprint, run.variables, each) for run, each in zip(runs, inputs, strict=True)]
