"""Telling a run that has blown up from one that is only poor."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from mutan_jax.nn.backend import jit_for_one_use

# A loss beyond both has blown up. A summed hinge loss starts near the batch size, and any other near 10.
_MAX_LOSS, _MAX_LOSS_PER_ROW = 1e6, 1e4


def loss_problem(loss: float, batch_size: int) -> str | None:
    """The limit depends on no earlier loss, so it is the same after a resume, and from any first weights."""
    if not math.isfinite(loss):
        return "The loss is not finite"
    return f"The loss has blown up to {loss:.2g}" if loss > max(_MAX_LOSS, _MAX_LOSS_PER_ROW * batch_size) else None


@jit_for_one_use
def all_finite(tree: PyTree) -> Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()
