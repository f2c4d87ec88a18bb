"""Bringing a host's rows of a batch to its devices, where the features may be already."""

import logging
import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from mutan_jax.features.shards import DTYPE
from mutan_jax.features.source import Features
from mutan_jax.parallel import devices

logger = logging.getLogger(__name__)

_BYTES_AT_ONCE = 2**28


class Placement:
    """Keeps the rows `images` of `store`, which must rise, on each device if they fit in a `share` of its memory."""

    def __init__(self, store: Features, images: np.ndarray, share: float) -> None:
        self._store, self._images, self._table = store, images, None
        size = len(self._images) * math.prod(store.shape) * DTYPE.itemsize
        if size <= share * device_memory():
            logger.info("Keeping %.1f GB of features on each device", size / 1e9)
            self._table = self._uploaded(max(1, len(self._images) * _BYTES_AT_ONCE // size))
        self._take = devices.data_parallel(lambda table, places: table[places])

    def gather(self, rows: np.ndarray) -> np.ndarray:
        """Is the feed's part: it returns the features of some of the store's rows, or their places in the table."""
        return self._store.gather(rows) if self._table is None else np.searchsorted(self._images, rows)

    def place(self, batch: Mapping[str, np.ndarray]) -> dict[str, Array]:
        """Returns at once, so the copy overlaps with the steps in flight."""
        placed = jax.device_put(dict(batch), devices.by_row())
        return placed if self._table is None else placed | {"features": self._take(self._table, placed["features"])}

    def _uploaded(self, rows: int) -> Array:
        """Goes part by part, as the table need not fit in the host's memory."""
        table = jnp.zeros((len(self._images), *self._store.shape), DTYPE, device=devices.replicated())
        update = jax.jit(jax.lax.dynamic_update_slice_in_dim, static_argnums=3, donate_argnums=0)
        for start in range(0, len(table), rows):
            part = self._store.gather(self._images[start : start + rows])
            table = update(jax.block_until_ready(table), part, start, 0)
        return table


def device_memory() -> int:
    """Is 0 on a CPU, where the page cache holds the features already."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0)
