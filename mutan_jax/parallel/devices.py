"""Spreading the rows of a batch over devices. Only training spans hosts; all else uses this host's own."""

import collections
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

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


def local_run(mesh: Mesh) -> slice:
    """Returns the places of this host's devices in a mesh."""
    first = list(mesh.devices).index(mesh.local_devices[0])
    return slice(first, first + len(mesh.local_devices))


def by_device(tree: PyTree, mesh: Mesh) -> PyTree:
    """Takes arrays with an entry for each of this host's devices. Returns at once, so the copy overlaps with work."""
    sharding = NamedSharding(mesh, PartitionSpec(BATCH_AXIS))
    return jax.tree.map(functools.partial(jax.make_array_from_process_local_data, sharding), tree)


def spread(batch: PyTree, rows: int) -> PyTree:
    """Puts a batch on the devices, padded to the first size from `rows` on that divides among them."""
    return jax.device_put(pad_rows(batch, rows + -rows % jax.local_device_count()), by_row())


def pad_rows(batch: PyTree, size: int) -> PyTree:
    """Repeats the last row, so that padding is as finite and well-formed as real data."""
    return jax.tree.map(lambda x: x if len(x) == size else x[np.minimum(np.arange(size), len(x) - 1)], batch)


def even_size(count: int, limit: int) -> int:
    """Returns the size of the fewest parts within `limit`, made equal so that the last needs little padding."""
    return math.ceil(count / math.ceil(count / limit)) if count else 1


def power_of_two(count: int) -> int:
    """Rounds up, so that batches of any size need few compiled shapes."""
    return 2 ** max(0, count - 1).bit_length()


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
