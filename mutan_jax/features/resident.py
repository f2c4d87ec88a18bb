"""Features that stay on the devices: a table for each, as one array with a leading axis of devices."""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Int
from tqdm import tqdm

from mutan_jax.features.shards import DTYPE
from mutan_jax.features.source import Features
from mutan_jax.parallel import devices
from mutan_jax.parallel.devices import BATCH_AXIS, even_size

_BYTES_AT_ONCE = 2**28


def row_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """A table keeps a grid as a list of regions, which a TPU pads less."""
    return shape if len(shape) < 3 else (math.prod(shape[:-1]), shape[-1])


def row_bytes(shape: tuple[int, ...], tiled: bool = False) -> int:
    """Returns what an image takes in a table. A TPU's memory is `tiled`, for float16 in 16 x 128 values."""
    sizes = row_shape(shape)
    tile = (16, 128)[-len(sizes) :] if tiled else (1,) * len(sizes)
    return DTYPE.itemsize * math.prod(size + -size % step for size, step in zip(sizes, tile, strict=True))


def read_by_device(store: Features, rows: Int[np.ndarray, "devices width"]) -> np.ndarray:
    """Reads each distinct row once."""
    distinct, places = np.unique(rows, return_inverse=True)
    features = store.gather(distinct)
    if not np.array_equal(distinct, rows.ravel()):
        features = features[places.ravel()]
    return features.reshape(*rows.shape, *row_shape(store.shape))


def upload(store: Features, tables: Sequence[np.ndarray], size: int, mesh: Mesh, spare: int = 0) -> Array:
    """Fills `size` rows for each of this host's devices from its `tables`, part by part, and leaves `spare` more."""
    some_row = np.concatenate(tables)[:1].sum()
    rows = np.stack([np.pad(table, (0, size - len(table)), constant_values=some_row) for table in tables])
    shape = mesh.size, size + spare, *row_shape(store.shape)
    table = jnp.zeros(shape, DTYPE, device=NamedSharding(mesh, PartitionSpec(BATCH_AXIS)))
    width = even_size(size, max(1, _BYTES_AT_ONCE // (len(tables) * row_bytes(store.shape))))
    for start in tqdm(range(0, size, width), "upload", unit=" parts", leave=False, delay=2, disable=None):
        part = devices.by_device(read_by_device(store, rows[:, start : start + width]), mesh)
        table = write_rows(jax.block_until_ready(table), part, start)
    return table


@functools.partial(jax.jit, donate_argnums=0)
def write_rows(table: Array, rows: Array, start: int) -> Array:
    return jax.lax.dynamic_update_slice_in_dim(table, rows, start, axis=1)
