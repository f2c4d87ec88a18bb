"""The tf.data feed: step numbers in, batches out, made ahead of the loop and in order."""

from collections.abc import Callable, Iterator

import numpy as np

from mutan_jax.data.tensorflow import tf

Batch = dict[str, np.ndarray]

_AHEAD = 2  # Not tuned at run time: a batch of grids is 80 MB.


def feed(batch_at: Callable[[int], Batch], start: int, stop: int) -> Iterator[Batch]:
    """Yields `batch_at(step)` for each step from `start` up to `stop`."""
    types = {name: tf.as_dtype(array.dtype) for name, array in batch_at(start).items()}

    def arrays(step: np.int64) -> list[np.ndarray]:
        return list(batch_at(int(step)).values())

    def load(step: tf.Tensor) -> dict[str, tf.Tensor]:
        return dict(zip(types, tf.numpy_function(arrays, [step], list(types.values()), stateful=False), strict=True))

    steps = tf.data.Dataset.range(start, stop)
    return steps.map(load, num_parallel_calls=_AHEAD, deterministic=True).prefetch(_AHEAD).as_numpy_iterator()
