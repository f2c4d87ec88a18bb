"""A host's part of several steps' batches, made in one piece so that one dispatch can take them all."""

from collections.abc import Sequence

import numpy as np

from mutan_jax.aliases import Batch
from mutan_jax.data.sampler import batch_rows
from mutan_jax.features.placement import Placement, Route
from mutan_jax.features.resident import read_by_device, row_bytes, row_shape
from mutan_jax.features.shards import DTYPE
from mutan_jax.fusion.costs import count_values
from mutan_jax.nn.backend import for_cpu
from mutan_jax.training.config import Config
from mutan_jax.training.task import Trainable

_MOST_STEPS = 32
_MOST_BYTES = 2**24
_LONG_CPU_STEP = 10**8  # In parameters times rows.


class Blocks:
    """Each array of a block has the axes (devices, steps, rows). `own` are the places of this host's devices.

    Beside a task's arrays, a block has `places`, each row's in the global batch, and `features`, which with a table on
    the devices are slots in it. `staged` then has the features that the steps lack, `staged_rows` for each in turn.
    """

    def __init__(self, task: Trainable, config: Config, placement: Placement, own: slice) -> None:
        self._task, self._config, self.placement, self.own = task, config, placement, own
        capacity = placement.capacity(config.batch_size)
        self.capacity = capacity + -capacity % config.accumulation
        self.spare_rows = self.capacity if placement.sharded else 0
        fed = (1 - placement.resident) * config.batch_size * (own.stop - own.start) / len(placement.tables)
        self.steps = max(1, min(_MOST_STEPS, int(_MOST_BYTES / max(1, fed * row_bytes(task.store.shape)))))
        is_long = for_cpu() and count_values(task.template()["params"]) * self.capacity > _LONG_CPU_STEP
        if is_long or (placement.sharded and placement.resident < 1):
            self.steps = 1

    def block(self, first: int, end: int) -> Batch:
        """Returns that of the steps from `first`. Past the `end`, it repeats the last."""
        batches = [self._batch(step) for step in range(first, min(end, first + self.steps))]
        staged = [batch.pop("staged") for batch in batches]
        batches += batches[-1:] * (self.steps - len(batches))
        block = {name: _stacked([batch[name] for batch in batches]) for name in batches[0]}
        return block | {"staged": np.concatenate(staged, axis=1), "staged_rows": np.array([x.shape[1] for x in staged])}

    def _batch(self, step: int) -> Batch:
        size = self._config.batch_size
        examples = batch_rows(self._config.seed, step, size, len(self._task.feature_rows))
        route = self.placement.route(examples, self.capacity)
        places, slots = route.places[self.own], route.slots[self.own]
        # Padding repeats the last row, so that it is as finite and well-formed as real data.
        rows = np.minimum(places, size - 1).ravel()
        batch = self._task.batch(step, rows, (lambda _: slots.ravel()) if self.placement.size else None)
        batch["tokens"][places.ravel() == size, 1:] = 0  # A packed GRU then skips it.
        batch = {name: _narrow(x).reshape(*places.shape, *x.shape[1:]) for name, x in batch.items()}
        return batch | {"places": _narrow(places), "staged": self._staged(examples, route)}

    def staged_width(self, route: Route) -> int:
        """Is the same on all hosts, and one of a few, as each is compiled for."""
        width = max(0, int(route.slots.max()) + 1 - self.placement.size) if self.placement.sharded else 0
        return min(self.capacity, width + -width % max(1, self.capacity // 16))

    def _staged(self, examples: np.ndarray, route: Route) -> np.ndarray:
        places, turns = route.places[self.own], route.slots[self.own] - self.placement.size
        shape = len(places), self.staged_width(route)
        if not shape[1]:
            return np.zeros((*shape, *row_shape(self._task.store.shape)), DTYPE)
        feature_rows = self._task.feature_rows[examples]
        rows, fed = np.full(shape, feature_rows[0]), turns >= 0
        rows[np.nonzero(fed)[0], turns[fed]] = feature_rows[places[fed]]
        return read_by_device(self._task.store, rows)


def _stacked(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return arrays[0][:, None] if len(arrays) == 1 else np.stack(arrays, axis=1)


def _narrow(x: np.ndarray) -> np.ndarray:
    return x.astype(np.int32) if x.dtype == np.int64 else x
