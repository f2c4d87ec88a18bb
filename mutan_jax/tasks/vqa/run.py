"""A trained VQA model, or several: asking one, and their answers to a split."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float

from mutan_jax.data.sources.vqa import submission_problem
from mutan_jax.errors import UserError
from mutan_jax.fusion import with_rank_mask
from mutan_jax.metrics.report import rows_by_type
from mutan_jax.nn.precision import matmul_precision
from mutan_jax.parallel import hosts
from mutan_jax.runs.findings import Card, Findings, draw_cards
from mutan_jax.runs.overlap import ScoredSplit
from mutan_jax.runs.run import Image, Run, members_of, same_split
from mutan_jax.runs.spec import Member
from mutan_jax.storage.paths import PathLike, as_path
from mutan_jax.storage.writing import write_json
from mutan_jax.tasks.vqa.choices import ABSENT
from mutan_jax.tasks.vqa.scoring import question_types
from mutan_jax.tasks.vqa.spec import VqaSpec, likeliest_answers, with_answers
from mutan_jax.text.tokenizer import require_short
from mutan_jax.training.step import Variables

logger = logging.getLogger(__name__)

_TYPES_SHOWN = 12
_MAX_CHOICES = 10_000


@dataclasses.dataclass(frozen=True)
class Answer:
    answer: str
    probabilities: dict[str, float]  # Of the likeliest answers, in falling order.
    unknown_words: list[str]
    attention: Float[np.ndarray, "glimpses rows columns"] | None  # Over `run.seen(photo)`.
    logits: Float[np.ndarray, "answers"]  # In the order of the choices, or else of the vocabulary's answers.


class VqaRun(Run[VqaSpec]):
    def ask(
        self,
        image: Image,
        question: str,
        top: int = 5,
        rank_masks: Mapping[str, ArrayLike] | None = None,
        choices: Sequence[str] | None = None,
    ) -> Answer:
        """Answers a question about a photo (a file or a Pillow image), or about its features (an array).

        `rank_masks` has a factor for each rank term of the `fusion` or the `attention`: 0 switches it off.
        With `choices`, it picks among those alone. Under `answers.embedded`, training need not have seen them.
        """
        tokens, unknown_words, _ = self.spec.reader.query(question)
        variables, answers, columns = self.variables, self.vocabulary.answers, slice(None)
        if choices is not None:
            variables, answers, columns = self._among(choices)
        for part, mask in (rank_masks or {}).items():
            variables = with_rank_mask(variables, mask, part)
        features = self.features(image)
        logits, attention = jax.device_get(self._apply(variables, {"tokens": tokens, "features": features}))
        logits = logits[0, columns]
        probabilities, likeliest = self.spec.probabilities(logits), np.argsort(-logits, kind="stable")
        return Answer(
            answer=answers[likeliest[0]],
            probabilities={answers[index]: float(probabilities[index]) for index in likeliest[:top]},
            unknown_words=unknown_words,
            attention=None if attention is None else attention.reshape(-1, *features.shape[1:-1]),
            logits=logits,
        )

    def _among(self, choices: Sequence[str]) -> tuple[Variables, list[str], Any]:
        """Returns the variables that score some choices, those in order, and their columns of the logits."""
        answers = [] if isinstance(choices, str) else list(dict.fromkeys(filter(None, map(str.strip, choices))))
        if not 1 < len(answers) <= _MAX_CHOICES:
            raise UserError(f"Give a list of 2 to {_MAX_CHOICES:,} different choices, not {choices!r:.80}.")
        if self.config.answers.embedded:
            embeddings = self.spec.embed_answers([require_short(each, "A choice") for each in answers], cached=False)
            return with_answers(self.variables, embeddings), answers, slice(None)
        classes = self.spec.classes_of(answers)
        if ABSENT in classes:
            raise UserError(
                f"{self.folder} has never given the answer {answers[classes.argmin()]!r}. "
                "Only a model with answers.embedded can score new ones."
            )
        return self.variables, answers, classes

    def predict(
        self, data: PathLike | None = None, split: str = "test", out: PathLike | None = None
    ) -> list[dict[str, Any]]:
        """Returns the answer to every question of a split in the official results format, and writes it to `out`."""
        return predict_together([self], data, split, out)

    def findings(self, member: Member, split: ScoredSplit) -> Findings:
        questions, answers = split.examples, likeliest_answers([member], split.examples)
        scores = self.spec.score_each(answers, split)
        groups = {"All questions": scores}
        if split.unseen.any() and not split.unseen.all():
            groups["On unseen photos"] = scores[split.unseen]
        for form, types in {
            "Answer: {}": questions["answer_type"].to_pylist(),
            "{} …": question_types(questions),
        }.items():
            commonest = itertools.islice(rows_by_type(types).items(), _TYPES_SHOWN)
            groups |= {form.format(kind): scores[rows] for kind, rows in commonest if kind}

        def card(row: int) -> Card:
            (example,) = questions.slice(row, 1).to_pylist()
            return Card(example["image"], example["question"], answers[row], "" if scores[row] else example["answer"])

        means = {f"{label} ({len(own):,})": own.mean() for label, own in groups.items()}
        return Findings(means, draw_cards(card, scores == 100, scores == 0))

    @functools.cached_property
    def _apply(self) -> Callable:
        return jax.jit(matmul_precision(self.config.compute_dtype)(self.spec.apply))


def predict_together(
    runs: Sequence[VqaRun], data: PathLike | None, split: str, out: PathLike | None
) -> list[dict[str, Any]]:
    """Answers by the runs' mean logits."""
    with hosts.together():
        if out is not None and hosts.is_leader():
            for run in runs:
                run.require_output(out, data)
        dataset = same_split(runs, data, split)[0]
        questions = dataset.split(split)
    if problem := submission_problem(dataset.name, split, len(questions)):
        logger.warning("%s", problem)
    answers = likeliest_answers(members_of(runs, data, split, questions), questions)
    pairs = zip(questions["question_id"].to_pylist(), answers, strict=True)
    results = [{"question_id": question_id, "answer": answer} for question_id, answer in pairs]
    with hosts.together():
        if out is not None and hosts.is_leader():
            write_json(as_path(out), results, indent=None)
    return results
