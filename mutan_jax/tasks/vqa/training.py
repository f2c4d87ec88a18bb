"""Training a VQA model: its classes, and the targets of its batches."""

import functools
import itertools
import logging
import statistics
from collections.abc import Sequence
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mutan_jax.aliases import Batch, Report
from mutan_jax.data.classes import AnswerClasses, all_answers
from mutan_jax.data.dataset import Dataset
from mutan_jax.data.sampler import step_generator
from mutan_jax.features.placement import Placement
from mutan_jax.runs.spec import Member
from mutan_jax.runs.training import Start, Training
from mutan_jax.tasks.vqa.choices import choice_classes, choices_of
from mutan_jax.tasks.vqa.config import VqaConfig
from mutan_jax.tasks.vqa.extra import extra_questions
from mutan_jax.tasks.vqa.spec import VqaSpec, likeliest_classes
from mutan_jax.tasks.vqa.targets import Targets, make_targets
from mutan_jax.tasks.vqa.validation import ResidentQuestions, ScoreTable
from mutan_jax.text.vocabulary import Vocabulary, commonest

logger = logging.getLogger(__name__)


class VqaTraining(Training[VqaSpec]):
    ADVICE = "Prepare a val split of other photos, or add --config.splits=train+val."
    _resident: ResidentQuestions | None = None

    @classmethod
    def select(cls, config: VqaConfig, datasets: Sequence[Dataset], start: Start) -> tuple[list[pa.Table], list[str]]:
        """Keeps the questions whose answer is a class. The first data set alone decides the classes."""
        main, *extras = datasets
        offered = [pa.concat_tables(map(main.split, config.trained_splits))]
        offered += [extra_questions(extra, main, config, by_content=not start.literal) for extra in extras]
        if not start.literal:
            known = start.vocabulary or (start.parent and start.parent.spec.vocabulary) or Vocabulary([])
            spelling = AnswerClasses(main.metric, [*known.answers, *all_answers(offered[0])])
            offered = list(map(spelling.respelt, offered))
        if start.vocabulary:
            classes = start.vocabulary.answers
        else:
            wrong = commonest(itertools.chain(*choices_of(offered[0])))  # There is as much to learn of these.
            classes = list(dict.fromkeys([*commonest(offered[0]["answer"].to_pylist()), *wrong]))[
                : config.answers.classes
            ]
        tables = [table.filter(pc.is_in(table["answer"], pa.array(classes))) for table in offered]
        counts = sum(map(len, tables)), sum(map(len, offered)), len(classes)
        logger.info("%s of %s training questions have one of the %s answers", *(f"{count:,}" for count in counts))
        return tables, classes

    def targets(self, step: int, rows: np.ndarray) -> Batch:
        targets = self._targets.take(rows)
        if self.config.answers.targets == "sampled":
            targets = targets.sample(step_generator(self.config.seed, step))
        return targets._asdict() | ({"choices": self._choices[rows]} if self._choices.size else {})

    @property
    def val_feature_rows(self) -> np.ndarray:
        is_open_ended = self.validates and not self.val_split.dataset.has_choices
        return self.val_inputs.feature_rows if is_open_ended else super().val_feature_rows

    def hold_validation(self, placement: Placement) -> None:
        self._resident = ResidentQuestions(self.spec, self.val_inputs, placement)

    def score(self, member: Member) -> Report:
        if self.val_split.dataset.has_choices:
            return super().score(member)
        choices = self._resident.choices(member.variables) if self._resident else likeliest_classes([member])
        scores = self._score_table.scores(choices)
        return self.val_split.report(lambda chosen: {"accuracy": 100 * statistics.fmean(scores[chosen].tolist())})

    def under(self, config: VqaConfig) -> Self:
        for name in ("_targets", "_choices", *["_score_table"] * self.validates):  # Made once, for all.
            getattr(self, name)
        return super().under(config)

    @functools.cached_property
    def _score_table(self) -> ScoreTable:
        return ScoreTable(self.spec, self.val_split)

    @functools.cached_property
    def _choices(self) -> np.ndarray:
        return choice_classes(choices_of(self.table), self.spec.vocabulary.answers)

    @functools.cached_property
    def _targets(self) -> Targets:
        parts = self.table.select(["answers"]).to_batches(10_000)
        given = (answers for part in parts for answers in part[0].to_pylist())
        commonest = self.table["answer"].to_pylist()
        config = self.config.answers
        return make_targets(config.targets, commonest, given, self.spec.vocabulary.answers, config.loss != "softmax")
