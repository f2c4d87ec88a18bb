"""Running a function on equal parts of a batch in turn, so that only one part's activations are ever held."""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from mutan_jax.nn.backend import for_cpu

_VALUES_IN_CACHE = 2**21


def accumulate(function: Callable[..., PyTree], rows: Sequence[PyTree], parts: int) -> PyTree:
    """Returns `function(*rows)`, for one that is a sum over the rows."""
    if parts == 1:
        return function(*rows)
    split, compiled = _split(rows, parts), jax.jit(function)  # So that it is traced once.
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(compiled, *jax.tree.map(lambda x: x[0], split)))
    return jax.lax.scan(lambda total, part: (jax.tree.map(jnp.add, total, compiled(*part)), None), zeros, split)[0]


def map_microbatches(function: Callable[..., PyTree], rows: Sequence[PyTree], parts: int) -> PyTree:
    """Returns `function(*rows)`, for one that treats each row on its own. The gradient runs each part again."""
    if parts == 1:
        return function(*rows)
    outputs = jax.lax.map(jax.checkpoint(lambda part: function(*part)), _split(rows, parts))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), outputs)


def map_in_cache(function: Callable[..., PyTree], x: Array, *rows: PyTree) -> PyTree:
    """Is `map_microbatches`, on a CPU in parts of `x` that stay in its cache. An accelerator takes all at once."""
    if not for_cpu() or not all(isinstance(size, int) for size in x.shape) or x.size <= _VALUES_IN_CACHE:
        return function(x, *rows)
    parts = next((n for n in range(math.ceil(x.size / _VALUES_IN_CACHE), len(x)) if len(x) % n == 0), len(x))
    return map_microbatches(
        function, (x, *rows), parts if 32 * x.size >= parts * _VALUES_IN_CACHE else 1
    )  # Not crumbs.


def _split(rows: PyTree, parts: int) -> PyTree:
    size = len(jax.tree.leaves(rows)[0])
    if size % parts:
        raise ValueError(f"{size} rows do not divide into {parts} microbatches.")
    return jax.tree.map(lambda x: x.reshape(parts, -1, *x.shape[1:]), rows)
