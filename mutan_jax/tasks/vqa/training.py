"""Training a VQA model: its classes, and the targets of its batches."""

import functools
import logging
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mutan_jax.aliases import Batch
from mutan_jax.data.classes import AnswerClasses, all_answers
from mutan_jax.data.dataset import Dataset
from mutan_jax.data.sampler import step_generator
from mutan_jax.runs.training import Start, Training
from mutan_jax.tasks.vqa.config import VqaConfig
from mutan_jax.tasks.vqa.extra import extra_questions
from mutan_jax.tasks.vqa.spec import VqaSpec
from mutan_jax.tasks.vqa.targets import Targets, make_targets
from mutan_jax.text.vocabulary import Vocabulary, commonest

logger = logging.getLogger(__name__)


class VqaTraining(Training[VqaSpec]):
    ADVICE = "Prepare a val split of other photos, or add --config.splits=train+val."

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
            classes = commonest(offered[0]["answer"].to_pylist())[: config.answers.classes]
        tables = [table.filter(pc.is_in(table["answer"], pa.array(classes))) for table in offered]
        counts = sum(map(len, tables)), sum(map(len, offered)), len(classes)
        logger.info("%s of %s training questions have one of the %s answers", *(f"{count:,}" for count in counts))
        return tables, classes

    def targets(self, step: int, rows: np.ndarray) -> Batch:
        targets = self._targets.take(rows)
        if self.config.answers.targets == "sampled":
            targets = targets.sample(step_generator(self.config.seed, step))
        return targets._asdict()

    @functools.cached_property
    def _targets(self) -> Targets:
        parts = self.table.select(["answers"]).to_batches(10_000)
        given = (answers for part in parts for answers in part[0].to_pylist())
        commonest = self.table["answer"].to_pylist()
        return make_targets(self.config.answers.targets, commonest, given, self.spec.vocabulary.answers)
