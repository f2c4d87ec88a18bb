"""Rescaling vectors, with gradients that stay finite at zero."""

import jax.numpy as jnp
import optax
from jax.typing import ArrayLike
from jaxtyping import Array

from mutan_jax.nn.precision import at_least_float32


def unit_length(x: ArrayLike) -> Array:
    """Scales each vector along the last axis. Zeros stay zeros."""
    x = at_least_float32(jnp.asarray(x))
    return x / optax.safe_norm(x, 1e-6, axis=-1, keepdims=True)


def signed_sqrt(x: ArrayLike) -> Array:
    """Its slope is infinite at 0, which a ReLU reaches, so there it is taken as 0."""
    x = at_least_float32(jnp.asarray(x))
    return jnp.sign(x) * jnp.sqrt(jnp.where(x == 0, 1, jnp.abs(x)))


def power_normalized(x: Array) -> Array:
    """Is what MCB, MFB and BLOCK put after their cores."""
    return unit_length(signed_sqrt(x)).astype(x.dtype)
