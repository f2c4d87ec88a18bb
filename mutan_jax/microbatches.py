"""Running a function on equal parts of a batch in turn, so that only one part's activations are ever held."""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

_VALUES_IN_CACHE = 2**21


def sum_in_parts(function: Callable[..., PyTree], rows: Sequence[PyTree], parts: int) -> PyTree:
    """Returns `function(*rows)`, for one that is a sum over the rows."""
    if parts == 1:
        return function(*rows)
    split, compiled = _split(rows, parts), jax.jit(function)  # So that it is traced once.
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(compiled, *jax.tree.map(lambda x: x[0], split)))
    return jax.lax.scan(lambda total, part: (jax.tree.map(jnp.add, total, compiled(*part)), None), zeros, split)[0]


def map_in_parts(function: Callable[..., PyTree], rows: Sequence[PyTree], parts: int) -> PyTree:
    """Returns `function(*rows)`, for one that treats each row on its own. The gradient runs each part again."""
    if parts == 1:
        return function(*rows)
    outputs = jax.lax.map(jax.checkpoint(lambda part: function(*part)), _split(rows, parts))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), outputs)


def map_in_cache(function: Callable[..., PyTree], x: Array, *rows: PyTree) -> PyTree:
    """Is `map_in_parts`, on a CPU in parts of `x` that stay in its cache. An accelerator takes all at once."""
    most = max(1, _VALUES_IN_CACHE // max(1, math.prod(x.shape[1:]))) if jax.default_backend() == "cpu" else len(x)
    size = max((size for size in range(1, min(most, len(x)) + 1) if len(x) % size == 0), default=1)
    return map_in_parts(function, (x, *rows), max(1, len(x) // size) if 4 * size > most else 1)


def _split(rows: PyTree, parts: int) -> PyTree:
    if (size := len(jax.tree.leaves(rows)[0])) % parts:
        raise ValueError(f"{size} rows do not divide into {parts} microbatches.")
    return jax.tree.map(lambda x: x.reshape(parts, -1, *x.shape[1:]), rows)
