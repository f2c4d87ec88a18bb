"""Writing a feature store, from wherever earlier writers stopped."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mutan_jax.aliases import Manifest, Origin
from mutan_jax.data.photo_files import UNKNOWN
from mutan_jax.errors import UserError
from mutan_jax.features.origins import describe, feature_facts, same_origin
from mutan_jax.features.shards import DIGESTS, shards_of
from mutan_jax.features.store import (
    COMPLETE,
    FORMAT,
    PENDING,
    POOLED,
    SOURCE,
    damaged_images,
    manifest_file,
    read_store_manifest,
    row_digests,
    stored_digests,
    to_float16,
)
from mutan_jax.parallel import hosts
from mutan_jax.storage.writing import write_json

SHARD_ROWS = 2048  # 1.6 GB of the paper's grids, and a hundred open files for all of VQA.


class StoreWriter:
    """Fills a store from wherever earlier writers stopped. The hosts of a job take its unfinished shards in turn.

    It writes through files and not through a mapping, where a full disk would kill the process with a signal.

    Attributes:
        held: how many images the store held at the start, and keeps.
        missing: the names of the images that this host has still to `append`, in order.
    """

    def __init__(
        self,
        folder: Path,
        images: Sequence[str],
        shapes: Mapping[str, Sequence[int]],
        origin: Origin,
        sources: str | None = None,
        photo_digests: Callable[[Sequence[str]], np.ndarray] | None = None,
    ) -> None:
        """`sources` changes whenever the files that are being copied do.

        `photo_digests` gives those of some images' files as they are now. An image whose file is not the one that it
        was extracted from is written again.
        """
        hosts.require_same(feature_facts(images, shapes, origin))
        self._folder, images, writers = folder, list(images), jax.process_count()
        turns = math.ceil(len(images) / (SHARD_ROWS * writers))
        manifest: Manifest = {
            "format": FORMAT,
            "origin": dict(origin),
            "shapes": {kind: list(shape) for kind, shape in shapes.items()},
            "shard_rows": SHARD_ROWS if writers == 1 else math.ceil(len(images) / (turns * writers)),
            "images": images,
            "sources": sources,
        }
        with hosts.together():
            earlier = _earlier_manifest(folder, manifest)
        self._manifest = manifest = earlier or manifest
        self._images, self._shard_rows = images, manifest["shard_rows"]
        self._shards = {kind: shards_of(folder, manifest, kind) for kind in [*shapes, DIGESTS]}
        to_write = []
        with hosts.together():
            if hosts.is_leader():
                if not earlier:
                    self._begin(manifest)
                to_write = self._rows_to_write(manifest, photo_digests)
        to_write = hosts.gather(to_write)[0]
        own = [rows for rows in to_write if rows][jax.process_index() :: writers]
        self._rows = list(itertools.chain(*own))
        self.held = len(images) - sum(map(len, to_write))
        self.missing = [images[row] for row in self._rows]

    def append(self, features: Mapping[str, np.ndarray], photo_digests: np.ndarray | None = None) -> None:
        """Writes the next missing images' features: an array of each kind, with one row per image."""
        arrays = {kind: to_float16(features[kind], self.missing) for kind in self._shards if kind != DIGESTS}
        count = len(next(iter(arrays.values())))
        digests = np.zeros((count, 2), np.uint64)
        if photo_digests is not None:
            digests[:, SOURCE] = photo_digests
        elif "grid" in arrays:
            digests[:, SOURCE] = row_digests(arrays["grid"])
        if "pooled" in arrays:
            digests[:, POOLED] = row_digests(arrays["pooled"])
        arrays[DIGESTS] = digests  # Last, so that they never vouch for features that were not written.

        shards, offsets = np.divmod(self._rows[:count], self._shard_rows)
        breaks = np.flatnonzero((np.diff(shards) != 0) | (np.diff(offsets) != 1)) + 1
        for start, stop in itertools.pairwise([0, *breaks, count]):
            recorded = self._shards[DIGESTS][shards[start]]
            if recorded.rows_written() < recorded.shape[0]:
                recorded.write(0, np.full(recorded.shape, UNKNOWN, np.uint64))
            for kind, array in arrays.items():
                self._shards[kind][shards[start]].write(offsets[start], array[start:stop])
        del self._rows[:count], self.missing[:count]

    def damaged(self) -> list[str]:
        """Names the photos that could not be read, once every host has written its part."""
        hosts.gather(None)
        return damaged_images(self._images, stored_digests(self._folder, self._manifest))

    def finish(self) -> None:
        """Completes the store, once every host has written its part."""
        if any(hosts.gather(len(self.missing))):
            raise ValueError("Some images were not written.")
        with hosts.together():
            if hosts.is_leader() and (self._folder / PENDING).exists():
                (self._folder / PENDING).touch()  # A gallery's cache goes by this time.
                (self._folder / PENDING).replace(self._folder / COMPLETE)

    def _begin(self, manifest: Manifest) -> None:
        for file in self._folder.glob("*-[0-9][0-9][0-9][0-9][0-9].npy"):
            file.unlink()  # No manifest will say what it holds.
        write_json(self._folder / PENDING, manifest)

    def _rows_to_write(self, manifest: Manifest, photo_digests: Callable | None) -> list[list[int]]:
        """Returns those of each shard, and marks the store as incomplete if there are any."""
        by_index = zip(*(self._shards[kind] for kind in manifest["shapes"]), strict=True)
        written = np.array([min(shard.rows_written() for shard in kinds) for kinds in by_index])
        shards, offsets = np.divmod(np.arange(len(self._images)), self._shard_rows)
        needed = offsets >= written[shards]
        if photo_digests:
            held = np.flatnonzero(~needed)
            stored = stored_digests(self._folder, manifest)[held, SOURCE]
            current = photo_digests([self._images[row] for row in held])
            needed[held] = (current != UNKNOWN) & (current != stored)
        if needed.any() and (self._folder / COMPLETE).exists():
            (self._folder / COMPLETE).replace(self._folder / PENDING)
        return [np.flatnonzero(needed & (shards == index)).tolist() for index in range(len(written))]


def _earlier_manifest(folder: Path, new: Manifest) -> dict[str, Any] | None:
    """Refuses a store of other features, unless its writer failed before the first row."""
    file = manifest_file(folder)
    if file is None or (file.name == PENDING and not any(folder.glob("*.npy"))):
        return None
    earlier = read_store_manifest(file)
    other_files = earlier.get("sources") != new["sources"]
    if other_files and earlier.get("sources") and file.name == PENDING:  # Only part of a copy, of files since mended.
        return None
    was, now = (f"{describe(each['origin'])}, kept as {' and '.join(each['shapes'])}" for each in (earlier, new))
    advice = "Delete that folder to replace them, or give these a --name to keep both."
    if not same_origin(earlier["origin"], new["origin"]) or earlier["shapes"] != new["shapes"]:
        raise UserError(f"{folder} holds features from {was}, not from {now}. {advice}")
    if earlier["images"] != new["images"]:
        raise UserError(f"{folder} holds the features of other images. {advice}")
    if other_files:
        raise UserError(f"{folder} holds features from other files, or from these before they changed. {advice}")
    return earlier
