"""Training a matcher. An example is a caption with its image."""

from collections.abc import Sequence

import numpy as np

from mutan_jax.aliases import Batch, Report
from mutan_jax.data.dataset import Dataset
from mutan_jax.errors import UserError
from mutan_jax.runs.spec import Member
from mutan_jax.runs.training import Start, Training
from mutan_jax.tasks.retrieval.config import RetrievalConfig
from mutan_jax.tasks.retrieval.ranking import recall_among
from mutan_jax.tasks.retrieval.spec import RetrievalSpec


class RetrievalTraining(Training[RetrievalSpec]):
    def __init__(
        self, spec_type: type[RetrievalSpec], config: RetrievalConfig, datasets: Sequence[Dataset], start: Start
    ) -> None:
        if config.batch_size < 2:
            raise UserError("Negatives come from the batch, so batch_size must be at least 2.")
        if len(datasets[0].images("train")) < 2:
            raise UserError(
                f"The training captions of {datasets[0].folder} are all of one image, so none has a negative."
            )
        super().__init__(spec_type, config, datasets, start)

    def targets(self, step: int, rows: np.ndarray) -> Batch:
        return {"images": self.inputs.feature_rows[rows]}

    def score(self, member: Member) -> Report:
        images = slice(self.config.val_images or None)
        return self.val_split.report(lambda captions: recall_among([member.on(captions)], images))
