"""All that the loop needs to know about a task."""

from typing import Protocol

import numpy as np
from jaxtyping import Array, Key

from mutan_jax.aliases import Batch
from mutan_jax.features.placement import Placement
from mutan_jax.features.source import Features, Gather
from mutan_jax.training.step import Variables


class Trainable(Protocol):
    store: Features
    feature_rows: np.ndarray  # In the store, for each example of an epoch.
    validates: bool  # If not, the weights that would have been validated are all kept, for the user to choose among.
    relates_rows: bool  # The loss relates rows to each other, so it takes them all and cuts up its own work.

    @property
    def val_feature_rows(self) -> np.ndarray:
        """Is the same for validation, if that can use features that stay on the devices."""

    def init(self, key: Key[Array, ""]) -> Variables:
        """Returns the variables that training starts from."""

    def template(self) -> Variables:
        """Returns their shapes and types, cheaply."""

    def batch(self, step: int, places: np.ndarray | slice = ..., gather: Gather | None = None) -> Batch:
        """Reads some rows, by default all, of the global batch that follows `step` steps: always the same one.

        `gather` stands in for that of the `store`.
        """

    def loss(
        self, variables: Variables, batch: Batch, keys: Key[Array, "batch"], axis_name: str | None = None
    ) -> dict[str, Array]:
        """Is the `LossFunction` of `train_step`."""

    def hold_validation(self, placement: Placement) -> None:
        """Puts the features of `val_feature_rows` on this host's devices."""

    def validate(self, variables: Variables) -> dict[str, float]:
        """Scores the validation split, with the other hosts. The highest first value marks the best checkpoint."""
