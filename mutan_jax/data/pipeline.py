"""The tf.data feed: step numbers in, batches out, made ahead of the loop and in order."""

from collections.abc import Callable, Iterator

import numpy as np

from mutan_jax.aliases import Batch
from mutan_jax.data.tensorflow import tf

_AHEAD = 4  # Not tuned at run time: a batch of grids is 80 MB.
_THREADS = 2


def feed(batch_at: Callable[[int], Batch], start: int, stop: int) -> Iterator[Batch]:
    """Yields `batch_at(step)` for each step from `start` up to `stop`, or at that step raises what it raised."""
    types = {name: array.dtype for name, array in batch_at(start).items()}
    failures: dict[int, Exception] = {}

    def arrays(step: np.int64) -> list[np.ndarray]:
        try:
            return list(batch_at(int(step)).values())
        except Exception as error:  # TensorFlow would log it, and raise one of its own with the traceback as text.
            failures[int(step)] = error
            return [np.empty(0, dtype) for dtype in types.values()]

    @tf.autograph.experimental.do_not_convert
    def load(step: tf.Tensor) -> dict[str, tf.Tensor]:
        tensors = tf.numpy_function(arrays, [step], list(map(tf.as_dtype, types.values())), stateful=False)
        return dict(zip(types, tensors, strict=True))

    def checked(step: int, batch: Batch) -> Batch:
        if step in failures:
            raise failures[step]
        return batch

    options = tf.data.Options()
    options.threading.private_threadpool_size = _THREADS
    # The map reads ahead by itself. `prefetch` would warn of "starvation" after each validation of over 30 seconds.
    batches = tf.data.Dataset.range(start, stop).map(load, num_parallel_calls=_AHEAD, deterministic=True)
    return map(checked, range(start, stop), batches.with_options(options).as_numpy_iterator(), strict=True)
