"""For a function that is mapped over devices. Without an `axis_name`, each acts as on one device."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree


def local_rows(count: int, axis_name: str | None) -> Array:
    """Returns the places of this device's rows in the whole batch."""
    return jnp.arange(count) + (0 if axis_name is None else jax.lax.axis_index(axis_name) * count)


def psum(tree: PyTree, axis_name: str | None) -> PyTree:
    """Returns the sum over all of them."""
    if axis_name is None:
        return tree
    if jax.lax.axis_size(axis_name) == 1 and not _varying_axes(tree):
        return tree  # XLA would still copy every gradient. Only `check_vma` needs the sum, for its type.
    return jax.lax.psum(tree, axis_name)


def all_gather(rows: Array, axis_name: str | None) -> Array:
    """Returns the rows of all of them."""
    return rows if axis_name is None else jax.lax.all_gather(rows, axis_name, tiled=True)


def varying_like(tree: PyTree, like: PyTree) -> PyTree:
    """Under `shard_map` with `check_vma`, types `tree` as varying over all axes that any of `like` varies over.

    It changes no value. A loop's carry and the arguments of a `FastGradient` need it, as JAX does not cast those.
    """
    axes = _varying_axes(like)
    return jax.tree.map(lambda x: jax.lax.pcast(x, tuple(axes - _varying_axes(x)), to="varying"), tree)


def _varying_axes(tree: PyTree) -> set[str]:
    return {axis for x in jax.tree.leaves(tree) for axis in jax.typeof(x).manual_axis_type.varying}


def pmax(x: Array, axis_name: str | None) -> Array:
    """Returns the maximum over all of them, with no gradient."""
    x = jax.lax.stop_gradient(x)
    return x if axis_name is None else jax.lax.pmax(x, axis_name)
