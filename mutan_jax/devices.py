"""Spreading the rows of a batch over devices. Only training spans hosts; all else uses this host's own."""

import collections
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Bool, PyTree

BATCH_AXIS = "batch"


def mesh_of(devices: Sequence[Any]) -> Mesh:
    return Mesh(np.array(devices), (BATCH_AXIS,), axis_types=(AxisType.Auto,))


def mesh() -> Mesh:
    return mesh_of(jax.local_devices())


def job_mesh() -> Mesh:
    """Returns the devices of all hosts, ordered so that a host's rows are one run."""
    return mesh_of([device for host in range(jax.process_count()) for device in jax.local_devices(host)])


def replicated() -> NamedSharding:
    return NamedSharding(mesh(), PartitionSpec())


def by_row() -> NamedSharding:
    return NamedSharding(mesh(), PartitionSpec(BATCH_AXIS))


def spread(batch: PyTree, rows: int) -> PyTree:
    """Puts a batch on the devices, padded to the first size from `rows` on that divides among them."""
    return jax.device_put(pad_rows(batch, rows + -rows % jax.local_device_count()), by_row())


def pad_rows(batch: PyTree, size: int) -> PyTree:
    """Repeats the last row, so that padding is as finite and well-formed as real data."""
    return jax.tree.map(lambda x: x if len(x) == size else x[np.minimum(np.arange(size), len(x) - 1)], batch)


def fill_masked_rows(batch: Mapping[str, Any]) -> Mapping[str, Any]:
    """Overwrites the rows where `batch["valid"]` is false with a valid row, or with zeros if there is none.

    Masking the loss is not enough: a NaN in the inputs comes back in the gradient, as 0 * NaN.
    """
    if "valid" not in batch:
        return batch
    valid = valid_rows(batch)

    def filled(x: Array) -> Array:
        if jnp.shape(x)[:1] != valid.shape:
            return x
        x = jnp.asarray(x)
        row = jnp.where(valid.any(), x[valid.argmax()], jnp.zeros_like(x[0]))
        return jnp.where(jnp.expand_dims(valid, range(1, x.ndim)), x, row)

    return {**jax.tree.map(filled, dict(batch)), "valid": valid}


def valid_rows(batch: Mapping[str, Any]) -> Bool[Array, "batch"]:
    """Returns `batch["valid"]`, which is all true by default."""
    arrays = jax.tree.leaves({name: rows for name, rows in batch.items() if name != "valid"})
    size = len(arrays[0] if arrays else batch["valid"])
    valid = jnp.asarray(batch.get("valid", jnp.ones(size, bool)))
    if valid.shape != (size,) or valid.dtype != bool:
        raise ValueError(f'batch["valid"] must be one boolean per row, {(size,)}, not {valid.dtype} {valid.shape}.')
    return valid


def even_size(count: int, limit: int) -> int:
    """Returns the size of the fewest parts within `limit`, made equal so that the last needs little padding."""
    return math.ceil(count / math.ceil(count / limit)) if count else 1


def slices(items: Any, size: int) -> Iterator[Any]:
    return (items[start : start + size] for start in range(0, len(items), size))


def data_parallel(function: Callable[[PyTree, PyTree], Any]) -> Callable:
    """Compiles `function(shared, batch)` so that each device runs it on its own rows of the batch.

    Under `shard_map` nothing crosses devices unless `function` asks for it, so the GRU packs local rows only.
    """
    shared, rows = replicated(), by_row()
    local = jax.shard_map(
        function, mesh=mesh(), in_specs=(shared.spec, rows.spec), out_specs=rows.spec, check_vma=False
    )
    return jax.jit(local, in_shardings=(shared, rows), out_shardings=rows)


def ahead(items: Iterable[Any], count: int) -> Iterator[Any]:
    """Yields each item only after `count` later ones were started, so that asynchronous work overlaps."""
    started: collections.deque[Any] = collections.deque()
    for item in items:
        started.append(item)
        if len(started) > count:
            yield started.popleft()
    yield from started


def map_batches(compiled: Callable, shared: PyTree, batches: Iterable[PyTree], batch_size: int) -> Iterator[PyTree]:
    """Runs a `data_parallel` function over host batches of up to `batch_size` rows, all in one compiled shape."""
    shared = jax.device_put(shared, replicated())
    started = ((len(jax.tree.leaves(batch)[0]), compiled(shared, spread(batch, batch_size))) for batch in batches)
    for rows, outputs in ahead(started, 1):
        yield jax.tree.map(lambda array, rows=rows: np.asarray(array)[:rows], outputs)


def own_rows(count: int, axis_name: str | None) -> Array:
    """Inside a function that is mapped over devices, returns the places of this device's rows in the whole batch."""
    return jnp.arange(count) + (0 if axis_name is None else jax.lax.axis_index(axis_name) * count)


def over_devices(tree: PyTree, axis_name: str | None) -> PyTree:
    """Inside a function that is mapped over devices, returns the sum over all of them."""
    if axis_name is None:
        return tree
    if jax.lax.axis_size(axis_name) == 1 and not _varying_axes(tree):
        return tree  # XLA would still copy every gradient. Only `check_vma` needs the sum, for its type.
    return jax.lax.psum(tree, axis_name)


def whole_batch(rows: Array, axis_name: str | None) -> Array:
    """Inside a function that is mapped over devices, returns the rows of all of them."""
    return rows if axis_name is None else jax.lax.all_gather(rows, axis_name, tiled=True)


def varying_like(tree: PyTree, like: PyTree) -> PyTree:
    """Under `shard_map` with `check_vma`, types `tree` as varying over all axes that any of `like` varies over.

    It changes no value. A loop's carry and the arguments of a `custom_vjp` need it, as JAX does not cast those.
    """
    axes = _varying_axes(like)
    return jax.tree.map(lambda x: jax.lax.pcast(x, tuple(axes - _varying_axes(x)), to="varying"), tree)


def _varying_axes(tree: PyTree) -> set[str]:
    return {axis for x in jax.tree.leaves(tree) for axis in jax.typeof(x).manual_axis_type.varying}
