"""Where a model gets the features of its images: one store, or several read as one."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from mutan_jax.features.shards import DTYPE

Gather = Callable[[np.ndarray], np.ndarray]


class Features(Protocol):
    shape: tuple[int, ...]

    def gather(self, rows: np.ndarray) -> np.ndarray: ...


class JoinedFeatures:
    """The stores' rows are interleaved, so that none's length is needed."""

    def __init__(self, stores: Sequence[Features]) -> None:
        self._stores, self.shape = stores, max(store.shape for store in stores)  # Lists of regions may differ.

    def rows_of(self, store: int, own_rows: np.ndarray) -> np.ndarray:
        return own_rows * len(self._stores) + store

    def gather(self, rows: np.ndarray) -> np.ndarray:
        own_rows, owners = np.divmod(rows, len(self._stores))
        features = np.zeros((len(rows), *self.shape), DTYPE)
        for index, store in enumerate(self._stores):
            features[owners == index, : store.shape[0]] = store.gather(own_rows[owners == index])
        return features
