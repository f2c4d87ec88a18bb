"""The feed alone, on grids in the page cache, and resident memory while reading a store that is larger than memory."""

import collections
import json
import os
from pathlib import Path

import numpy as np

from benchmarks.measure import apart, peak_gigabytes, seconds_of
from benchmarks.synthetic import GRID, questions_in
from mutan_jax.config import parse_config
from mutan_jax.data.dataset import Dataset
from mutan_jax.features import store
from mutan_jax.features.shards import DTYPE
from mutan_jax.features.writer import SHARD_ROWS
from mutan_jax.tasks import start_training

STEPS = 200


def main(scratch: Path) -> None:
    print(f"The feed: {apart(_rate, questions_in(scratch)):,.0f} grids a second", flush=True)
    print(
        "Reading {:.0f} GB: {:.2f} GB resident after a tenth, and {:.2f} GB at the end".format(*apart(_memory, scratch))
    )


def _rate(data: Path) -> float:
    from mutan_jax.data.pipeline import feed

    task = start_training(config := parse_config("mutan_att"), [Dataset(data)])
    for _ in range(2):  # The first pass fills the cache.
        seconds = seconds_of(lambda: collections.deque(feed(task.batch, 0, STEPS), maxlen=1))
    return STEPS * config.batch_size / seconds


def _memory(scratch: Path) -> tuple[float, float, float]:
    """The shards are holes, which take no disk but pass through the page cache as any others."""
    (folder := scratch / "large").mkdir()
    shape = SHARD_ROWS, *GRID
    shard_bytes = np.prod(shape) * DTYPE.itemsize
    shards = int(1.2 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / shard_bytes) + 1
    for index in range(shards):
        np.lib.format.open_memmap(folder / f"grid-{index:05d}.npy", "w+", DTYPE, shape)
    images = [str(row) for row in range(shards * SHARD_ROWS)]
    manifest = {
        "format": store.FORMAT,
        "origin": {},
        "shapes": {"grid": GRID},
        "shard_rows": shape[0],
        "images": images,
    }
    (folder / "store.json").write_text(json.dumps(manifest))
    large, peaks = store.FeatureStore(folder, "grid"), []
    for rows in np.array_split(np.random.default_rng(0).permutation(len(images)), len(images) // 100):
        large.gather(rows)
        peaks.append(peak_gigabytes())
    return shards * shard_bytes / 1e9, peaks[len(peaks) // 10], peaks[-1]
