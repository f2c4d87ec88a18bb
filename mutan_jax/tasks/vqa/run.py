"""A trained VQA model, or several: asking one, and their answers to a split."""

import functools
import itertools
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from mutan_jax.data.sources.vqa import submission_problem
from mutan_jax.errors import UserError, all_results
from mutan_jax.fusion import with_rank_mask
from mutan_jax.metrics.report import rows_by_type
from mutan_jax.nn.precision import matmul_precision
from mutan_jax.parallel import hosts
from mutan_jax.parallel.devices import pad_rows, power_of_two
from mutan_jax.runs.findings import Card, Findings, draw_cards
from mutan_jax.runs.overlap import ScoredSplit
from mutan_jax.runs.run import Image, Run, members_of, same_split
from mutan_jax.runs.spec import Member
from mutan_jax.storage.paths import PathLike
from mutan_jax.storage.spreadsheets import table_writer, write_table
from mutan_jax.tasks.vqa.asking import Head, ask_each
from mutan_jax.tasks.vqa.choices import ABSENT
from mutan_jax.tasks.vqa.scoring import question_types
from mutan_jax.tasks.vqa.spec import VqaSpec, likeliest_answers, with_answers
from mutan_jax.text.tokenizer import require_short

logger = logging.getLogger(__name__)

_TYPES_SHOWN = 12
_MAX_CHOICES = 10_000


class VqaRun(Run[VqaSpec]):
    """What `load` returns for a run of VQA."""

    def ask(
        self,
        image: Image | Sequence[Image],
        question: str | Sequence[str],
        top: int = 5,
        rank_masks: Mapping[str, ArrayLike] | None = None,
        choices: Sequence[str] | None = None,
    ) -> Any:
        """Returns the `Answer` to a question about a photo: a file, a Pillow image, or an array of its features.

        Given a list of either or both, it returns a list, and extracts each photo once.

        `rank_masks` has a factor for each rank term of the `fusion` or the `attention`: 0 switches it off.
        With `choices`, it picks among those alone. Under `answers.embedded`, training need not have seen them.
        """
        lengths = {len(each) for each in (image, question) if isinstance(each, list | tuple)}
        if len(lengths) > 1:
            raise UserError(f"The lists of photos and of questions must be equally long, not {sorted(lengths)}.")
        count = max(lengths, default=1)
        images, questions = (each if isinstance(each, list | tuple) else [each] * count for each in (image, question))
        replies = dict(self.ask_each(images, questions, top, rank_masks, choices))
        answers = all_results(replies[number] for number in range(count))
        return answers if lengths else answers[0]

    def ask_each(
        self,
        images: Sequence[Any],
        questions: Sequence[Any],
        top: int = 5,
        rank_masks: Mapping[str, ArrayLike] | None = None,
        choices: Sequence[str] | None = None,
    ) -> Iterator[tuple[int, Any]]:
        """Yields each question's number with its `Answer` as it is found, or with the `UserError` that it met."""
        head = Head(self.variables, self.vocabulary.answers) if choices is None else self._among(choices)
        for part, mask in (rank_masks or {}).items():
            head = head._replace(variables=with_rank_mask(head.variables, mask, part))
        return ask_each(self, self._apply, head, images, questions, top)

    def _among(self, choices: Sequence[str]) -> Head:
        answers = [] if isinstance(choices, str) else list(dict.fromkeys(filter(None, map(str.strip, choices))))
        if not 1 < len(answers) <= _MAX_CHOICES:
            raise UserError(f"Give a list of 2 to {_MAX_CHOICES:,} different choices, not {choices!r:.80}.")
        if self.config.answers.embedded:
            embeddings = self.spec.embed_answers([require_short(each, "A choice") for each in answers], cached=False)
            # The logits of the padding are not read.
            return Head(
                with_answers(self.variables, pad_rows(embeddings, power_of_two(len(answers)))),
                answers,
                slice(len(answers)),
            )
        classes = self.spec.classes_of(answers)
        if ABSENT in classes:
            raise UserError(
                f"The model has never given the answer {answers[classes.argmin()]!r}. "
                "Only one with answers.embedded can score new ones."
            )
        return Head(self.variables, answers, classes)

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
        kinds = {"Answer: {}": questions["answer_type"].to_pylist(), "{} …": question_types(questions)}
        for form, types in kinds.items():
            by_type = {kind: rows for kind, rows in rows_by_type(types).items() if kind}
            groups |= {
                form.format(kind): scores[rows] for kind, rows in itertools.islice(by_type.items(), _TYPES_SHOWN)
            }
            if others := list(by_type.values())[_TYPES_SHOWN:]:
                groups[f"The other {len(others):,} of {len(by_type):,} types"] = scores[np.concatenate(others)]

        def card(row: int) -> Card:
            (example,) = questions.slice(row, 1).to_pylist()
            outcome = f"{answers[row]} (scores {scores[row]:.0f} of 100)" if 0 < scores[row] < 100 else answers[row]
            return Card(example["image"], example["question"], outcome, example["answer"] * (scores[row] < 100).item())

        means = {f"{label} ({len(own):,})": own.mean() for label, own in groups.items()}
        return Findings(
            means, draw_cards(card, right=scores == 100, partly_right=(scores > 0) & (scores < 100), wrong=scores == 0)
        )

    @functools.cached_property
    def _apply(self) -> Callable:
        return jax.jit(matmul_precision(self.config.compute_dtype)(self.spec.apply))


def predict_together(
    runs: Sequence[VqaRun], data: PathLike | None, split: str, out: PathLike | None
) -> list[dict[str, Any]]:
    """Answers by the runs' mean logits."""
    with hosts.together():
        if out is not None and hosts.is_leader():
            table_writer(out)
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
            write_table(out, ["question_id", "answer"], (list(each.values()) for each in results), default=".json")
    return results
