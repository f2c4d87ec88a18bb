"""Image features, once per image and in half precision, in `.npy` shards."""

import io
import itertools
import math
import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mutan_jax import hosts
from mutan_jax.data.origins import describe, feature_facts, same_origin
from mutan_jax.data.photo_files import UNKNOWN, digest_of
from mutan_jax.errors import UserError
from mutan_jax.files import reading_manifest, write_json, writing

FORMAT = 2
DTYPE = np.dtype("<f2")
SHARD_ROWS = 2048  # 1.6 GB of the paper's grids, and a hundred open files for all of VQA.
SOURCE, POOLED = 0, 1  # The columns of a store's digests: of the photo's file or the imported grid, and of the mean.
_DIGESTS = "digests"
_MEND = "To mend it, repeat `mutan extract` or `mutan import-features`."
_BYTES_WORTH_A_CALL = 2**15
_MANIFEST, _PENDING = "store.json", "pending.json"  # One file: renaming it is what completes a store.


class FeatureStore:
    """One kind of a store's features: `grid` or `pooled`."""

    def __init__(self, folder: Path, kind: str) -> None:
        if not (folder / _MANIFEST).is_file():
            state = "is incomplete" if (folder / _PENDING).is_file() else "holds no features"
            raise UserError(f"{folder} {state}. Run `mutan extract {folder.parent}`, or `mutan import-features`.")
        manifest = _read_manifest(folder / _MANIFEST)
        if kind not in manifest["shapes"]:
            raise UserError(
                f"{folder} holds no {kind} features, which this model needs. Delete it, and extract without --pooled, "
                "or choose a model without attention."
            )
        self.folder, self.kind = folder, kind
        self.written_at = (folder / _MANIFEST).stat().st_mtime_ns
        self.origin: dict[str, Any] = manifest["origin"]
        self.shape: tuple[int, ...] = tuple(manifest["shapes"][kind])
        self.images: list[str] = manifest["images"]
        self._shard_rows: int = manifest["shard_rows"]
        self._shards = [shard.open() for shard in _shards(folder, manifest, kind)]
        self.digests = _stored_digests(folder, manifest)

    def of_kind(self, kind: str) -> FeatureStore:
        return self if kind == self.kind else FeatureStore(self.folder, kind)

    def facts(self) -> dict[str, Any]:
        content = {"the features' digest": f"{digest_of(self.digests):x}"}
        return feature_facts(self.images, self.shape, self.origin) | content

    def gather(self, rows: np.ndarray) -> np.ndarray:
        features = _aligned_empty((len(rows), *self.shape))
        shards, offsets = np.divmod(rows, self._shard_rows)
        for shard in np.unique(shards):
            places = np.flatnonzero(shards == shard)
            self._shards[shard].read(offsets[places], features, places)
        return features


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
        origin: Mapping[str, Any],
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
        manifest: dict[str, Any] = {
            "format": FORMAT,
            "origin": dict(origin),
            "shapes": {kind: list(shape) for kind, shape in shapes.items()},
            "shard_rows": SHARD_ROWS if writers == 1 else math.ceil(len(images) / (turns * writers)),
            "images": images,
            "sources": sources,
        }
        with hosts.together():
            earlier = _earlier_manifest(folder, manifest)
        manifest = earlier or manifest
        self._images, self._shard_rows = images, manifest["shard_rows"]
        self._shards = {kind: _shards(folder, manifest, kind) for kind in [*shapes, _DIGESTS]}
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
        arrays = {kind: to_half(features[kind], self.missing) for kind in self._shards if kind != _DIGESTS}
        count = len(next(iter(arrays.values())))
        digests = np.zeros((count, 2), np.uint64)
        if photo_digests is not None:
            digests[:, SOURCE] = photo_digests
        elif "grid" in arrays:
            digests[:, SOURCE] = row_digests(arrays["grid"])
        if "pooled" in arrays:
            digests[:, POOLED] = row_digests(arrays["pooled"])
        arrays[_DIGESTS] = digests  # Last, so that they never vouch for features that were not written.

        shards, offsets = np.divmod(self._rows[:count], self._shard_rows)
        breaks = np.flatnonzero((np.diff(shards) != 0) | (np.diff(offsets) != 1)) + 1
        for start, stop in itertools.pairwise([0, *breaks, count]):
            for kind, array in arrays.items():
                self._shards[kind][shards[start]].write(offsets[start], array[start:stop])
        del self._rows[:count], self.missing[:count]

    def finish(self) -> None:
        """Completes the store, once every host has written its part."""
        if any(hosts.gather(len(self.missing))):
            raise ValueError("Some images were not written.")
        with hosts.together():
            if hosts.is_leader() and (self._folder / _PENDING).exists():
                (self._folder / _PENDING).touch()  # A gallery's cache goes by this time.
                (self._folder / _PENDING).replace(self._folder / _MANIFEST)

    def _begin(self, manifest: Mapping[str, Any]) -> None:
        for file in self._folder.glob("*-[0-9][0-9][0-9][0-9][0-9].npy"):
            file.unlink()  # No manifest will say what it holds.
        write_json(self._folder / _PENDING, manifest)

    def _rows_to_write(self, manifest: Mapping[str, Any], photo_digests: Callable | None) -> list[list[int]]:
        """Returns those of each shard, and marks the store as incomplete if there are any."""
        by_index = zip(*(self._shards[kind] for kind in manifest["shapes"]), strict=True)
        written = np.array([min(shard.rows_written() for shard in kinds) for kinds in by_index])
        shards, offsets = np.divmod(np.arange(len(self._images)), self._shard_rows)
        needed = offsets >= written[shards]
        if photo_digests:
            held = np.flatnonzero(~needed)
            stored = _stored_digests(self._folder, manifest)[held, SOURCE]
            current = photo_digests([self._images[row] for row in held])
            needed[held] = (current != UNKNOWN) & (current != stored)
        if needed.any() and (self._folder / _MANIFEST).exists():
            (self._folder / _MANIFEST).replace(self._folder / _PENDING)
        for index in np.unique(shards[needed]):
            shard = self._shards[_DIGESTS][index]
            if shard.rows_written() < shard.shape[0]:
                shard.write(0, np.full(shard.shape, UNKNOWN, np.uint64))
        return [np.flatnonzero(needed & (shards == index)).tolist() for index in range(len(written))]


def row_digests(features: np.ndarray) -> np.ndarray:
    """The zeros that pad a list of regions do not count."""
    return np.array([digest_of(row.tobytes().rstrip(b"\0")) for row in features], np.uint64)


def _stored_digests(folder: Path, manifest: Mapping[str, Any]) -> np.ndarray:
    """Returns two for each image. Those of a shard that is absent or cut short are unknown."""
    return np.concatenate(
        [
            np.load(shard.file) if shard.rows_written() == shard.shape[0] else np.full(shard.shape, UNKNOWN, np.uint64)
            for shard in _shards(folder, manifest, _DIGESTS)
        ]
    )


def _read_manifest(file: Path) -> dict[str, Any]:
    with reading_manifest(file, FORMAT, f"Delete {file.parent}, and extract or import the features again.") as manifest:
        return manifest | {key: manifest[key] for key in ("origin", "shapes", "shard_rows", "images")}


def store_summary(folder: Path) -> dict[str, Any] | None:
    """Says what a store holds, or will once it is complete."""
    if (file := _manifest_file(folder)) is None:
        return None
    manifest = _read_manifest(file)
    about = {key: manifest[key] for key in ("origin", "shapes")}
    return about | {"images": len(manifest["images"]), "complete": file.name == _MANIFEST}


def _manifest_file(folder: Path) -> Path | None:
    return next((folder / name for name in (_MANIFEST, _PENDING) if (folder / name).is_file()), None)


def _earlier_manifest(folder: Path, new: Mapping[str, Any]) -> dict[str, Any] | None:
    """Refuses a store of other features, unless its writer failed before the first row."""
    file = _manifest_file(folder)
    has_features = any(shard for shard in folder.glob("*.npy") if not shard.name.startswith(_DIGESTS))
    if file is None or (file.name == _PENDING and not has_features):
        return None
    earlier = _read_manifest(file)
    other_files = earlier.get("sources") != new["sources"]
    if other_files and earlier.get("sources") and file.name == _PENDING:  # Only part of a copy, of files since mended.
        return None
    was, now = (f"{describe(each['origin'])}, kept as {' and '.join(each['shapes'])}" for each in (earlier, new))
    advice = "Delete that folder to replace them, or prepare a second data set to keep both."
    if not same_origin(earlier["origin"], new["origin"]) or earlier["shapes"] != new["shapes"]:
        raise UserError(f"{folder} holds features from {was}, not from {now}. {advice}")
    if earlier["images"] != new["images"]:
        raise UserError(f"{folder} holds the features of other images. {advice}")
    if other_files:
        raise UserError(f"{folder} holds features from other files, or from these before they changed. {advice}")
    return earlier


def to_half(features: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Rounds rows of features as the store does, and refuses those that do not survive it."""
    with np.errstate(over="ignore"):
        half = np.ascontiguousarray(features, DTYPE)
    # By the bits, as NumPy does arithmetic on halves one at a time.
    finite = ((half.view(np.uint16) & 0x7FFF) < 0x7C00).reshape(len(half), -1).all(axis=1)
    if not finite.all():
        raise UserError(
            f"The features of {names[int(finite.argmin())]} hold NaN, or values too large for half precision (65,504)."
        )
    return half


def is_list_of_regions(shape: Sequence[int]) -> bool:
    """Unlike a grid, a list may be shorter than the store's rows, and is then padded with zeros."""
    return len(shape) == 2


class _Shard:
    def __init__(self, file: Path, shape: tuple[int, ...], dtype: np.dtype = DTYPE) -> None:
        self.file, self.shape = file, shape
        header = io.BytesIO()
        np.lib.format.write_array_header_1_0(header, {"descr": dtype.str, "fortran_order": False, "shape": shape})
        self._header = header.getvalue()
        self._row_bytes = math.prod(shape[1:]) * dtype.itemsize

    def open(self) -> _Shard:
        try:
            array = np.load(self.file, mmap_mode="r")
        except (OSError, ValueError, EOFError) as error:
            raise UserError(f"{self.file} is missing, cut short or damaged. {_MEND}") from error
        if (array.shape, array.dtype) != (self.shape, DTYPE):
            raise UserError(
                f"{self.file} holds {array.dtype} of shape {array.shape}, not float16 of {self.shape}. {_MEND}"
            )
        # Either way the file stays open, so a store that is replaced meanwhile is still the one that was checked.
        # Grids bypass the memory map, whose every page would count as resident once read.
        self._map = np.asarray(array) if self._row_bytes < _BYTES_WORTH_A_CALL else None
        if self._map is None:
            self._stream, self._start, self._lock = self.file.open("rb", buffering=0), array.offset, threading.Lock()
            weakref.finalize(self, self._stream.close)
        return self

    def read(self, offsets: np.ndarray, out: np.ndarray, places: np.ndarray) -> None:
        if self._map is not None:
            out[places] = self._map[offsets]
            return
        with self._lock:
            for offset, place in zip(offsets.tolist(), places.tolist(), strict=True):
                self._stream.seek(self._start + offset * self._row_bytes)
                if self._stream.readinto(out[place].data) != self._row_bytes:
                    raise UserError(f"{self.file} was cut short while in use. {_MEND}")

    def rows_written(self) -> int:
        if not self.file.exists():
            return 0
        with self.file.open("rb") as file:
            if file.read(len(self._header)) != self._header:
                return 0
        return min(self.shape[0], (self.file.stat().st_size - len(self._header)) // self._row_bytes)

    def write(self, offset: int, rows: np.ndarray) -> None:
        with writing(self.file), self.file.open("r+b" if self.rows_written() else "wb") as file:
            file.write(self._header)
            file.seek(len(self._header) + offset * self._row_bytes)
            file.write(rows.data)
            if offset + len(rows) == self.shape[0]:
                file.flush()
                os.fsync(file.fileno())


def _shards(folder: Path, manifest: Mapping[str, Any], kind: str) -> list[_Shard]:
    total, size = len(manifest["images"]), manifest["shard_rows"]
    shape, dtype = ([2], np.dtype("<u8")) if kind == _DIGESTS else (manifest["shapes"][kind], DTYPE)
    return [
        _Shard(folder / f"{kind}-{index:05d}.npy", (min(size, total - start), *shape), dtype)
        for index, start in enumerate(range(0, total, size))
    ]


def _aligned_empty(shape: tuple[int, ...]) -> np.ndarray:
    """TensorFlow and JAX take over an array without copying it only if it starts on a 64-byte boundary."""
    size = math.prod(shape) * DTYPE.itemsize
    buffer = np.empty(size + 64, np.uint8)
    start = -buffer.ctypes.data % 64
    return buffer[start : start + size].view(DTYPE).reshape(shape)
