"""Which examples make up a step's batch: a pure function of (seed, step)."""

import functools

import numpy as np
from jaxtyping import Int

_ORDER, _DRAWS = 0, 1  # Separate random streams.


def batch_rows(seed: int, step: int, batch_size: int, examples: int) -> Int[np.ndarray, "batch"]:
    """Cuts a batch from an endless run of shuffled epochs, so that every batch is full and no example is dropped."""
    epochs, places = np.divmod(np.arange(step * batch_size, (step + 1) * batch_size), examples)
    spanned = range(epochs[0], epochs[-1] + 1)
    return np.concatenate([_order(seed, epoch, examples)[places[epochs == epoch]] for epoch in spanned])


def step_generator(seed: int, step: int) -> np.random.Generator:
    """Returns the source of any further draws that a step's batch needs."""
    return np.random.default_rng([seed, _DRAWS, step])


@functools.lru_cache(maxsize=4)
def _order(seed: int, epoch: int, examples: int) -> np.ndarray:
    return np.random.default_rng([seed, _ORDER, epoch]).permutation(examples)
