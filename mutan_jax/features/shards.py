"""A store's `.npy` files, each with the rows of some images."""

import io
import itertools
import math
import os
import threading
import weakref
from pathlib import Path

import numpy as np

from mutan_jax.aliases import Manifest
from mutan_jax.errors import UserError
from mutan_jax.storage import buckets
from mutan_jax.storage.paths import AnyPath
from mutan_jax.storage.writing import writing

DTYPE = np.dtype("<f2")
DIGESTS = "digests"  # Stored as one more kind, beside `grid` and `pooled`.
_MEND = "To mend it, repeat `mutan extract` or `mutan import-features`."
_BYTES_WORTH_A_CALL = 2**15
_BYTES_PER_REQUEST = 2**23  # One connection is slow, so a long run of rows is read through several.


class Shard:
    def __init__(self, file: AnyPath, shape: tuple[int, ...], dtype: np.dtype = DTYPE) -> None:
        self.file, self.shape = file, shape
        header = io.BytesIO()
        np.lib.format.write_array_header_1_0(header, {"descr": dtype.str, "fortran_order": False, "shape": shape})
        self._header = header.getvalue()
        self._row_bytes = math.prod(shape[1:]) * dtype.itemsize

    def open(self) -> Shard:
        try:
            array = np.load(self.file, mmap_mode="r")
        except (OSError, ValueError, EOFError) as error:
            raise self._damaged() from error
        if (array.shape, array.dtype) != (self.shape, DTYPE):
            raise UserError(
                f"{self.file} holds {array.dtype} of shape {array.shape}, not float16 of {self.shape}. {_MEND}"
            )
        # Either way the file stays open, so a store that is replaced meanwhile is still the one that was checked.
        # Grids bypass the memory map, whose every page would count as resident once read.
        self._map = np.asarray(array) if self._row_bytes < _BYTES_WORTH_A_CALL else None
        if self._map is not None:
            self._mapping = array.base
        else:
            self._stream = Path(self.file).open("rb", buffering=0)  # noqa: SIM115
            self._start, self._lock = array.offset, threading.Lock()
            weakref.finalize(self, self._stream.close)
        return self

    def read(self, offsets: np.ndarray, out: np.ndarray, places: np.ndarray) -> None:
        """Puts the rows at some sorted `offsets` into their `places` in `out`."""
        if self._map is not None:
            if self._mapping.size() < len(self._mapping):  # A mapped page past the file's end is a SIGBUS.
                raise self._cut_short()
            out[places] = self._map[offsets]
            return
        with self._lock:
            for offset, place in zip(offsets.tolist(), places.tolist(), strict=True):
                self._stream.seek(self._start + offset * self._row_bytes)
                if self._stream.readinto(out[place].data) != self._row_bytes:
                    raise self._cut_short()

    def rows_written(self) -> int:
        if not self.file.exists():
            return 0
        with self.file.open("rb") as file:
            if file.read(len(self._header)) != self._header:
                return 0
        return self._rows_in(Path(self.file).stat().st_size)

    def write(self, offset: int, rows: np.ndarray) -> None:
        with writing(self.file), self.file.open("r+b" if self.rows_written() else "wb") as file:
            file.write(self._header)
            file.seek(len(self._header) + offset * self._row_bytes)
            file.write(rows.data)
            if offset + len(rows) == self.shape[0]:
                file.flush()
                os.fsync(file.fileno())

    def _rows_in(self, size: int) -> int:
        return min(self.shape[0], (size - len(self._header)) // self._row_bytes)

    def _damaged(self) -> UserError:
        return UserError(f"{self.file} is missing, cut short or damaged. {_MEND}")

    def _cut_short(self) -> UserError:
        return UserError(f"{self.file} was cut short while in use. {_MEND}")


class BucketShard(Shard):
    """Fetches only the rows that are asked for, from the generation of the object that was checked."""

    def open(self) -> Shard:
        if self.rows_written() < self.shape[0]:
            raise self._damaged()
        return self

    def read(self, offsets: np.ndarray, out: np.ndarray, places: np.ndarray) -> None:
        runs = self._runs(offsets)
        ranges = [(self._byte_of(offsets[run][0]), self._byte_of(offsets[run][-1] + 1)) for run in runs]
        try:
            for run, content in zip(runs, buckets.read_ranges(self.file, self._generation, ranges), strict=True):
                rows = np.frombuffer(content, DTYPE).reshape(-1, *self.shape[1:])
                out[places[run]] = rows[offsets[run] - offsets[run][0]]
        except FileNotFoundError as error:
            raise UserError(f"{self.file} was replaced or deleted while in use. Repeat the command.") from error

    def rows_written(self) -> int:
        try:
            about = buckets.info(self.file)
        except FileNotFoundError:
            return 0
        if about["size"] < len(self._header):
            return 0
        self._generation = about["generation"]
        (header,) = buckets.read_ranges(self.file, self._generation, [(0, len(self._header))])
        return self._rows_in(about["size"]) if header == self._header else 0

    def _runs(self, offsets: np.ndarray) -> list[slice]:
        """Cuts sorted offsets into runs of adjacent or equal ones, each short enough for one request."""
        blocks = offsets.astype(np.int64) * self._row_bytes // _BYTES_PER_REQUEST
        return runs_between((np.diff(offsets) > 1) | (np.diff(blocks) > 0))

    def _byte_of(self, offset: int) -> int:
        return len(self._header) + int(offset) * self._row_bytes


def shards_of(folder: AnyPath, manifest: Manifest, kind: str) -> list[Shard]:
    shard = Shard if isinstance(folder, Path) else BucketShard
    total, size = len(manifest["images"]), manifest["shard_rows"]
    shape, dtype = ([2], np.dtype("<u8")) if kind == DIGESTS else (manifest["shapes"][kind], DTYPE)
    return [
        shard(folder / f"{kind}-{index:05d}.npy", (min(size, total - start), *shape), dtype)
        for index, start in enumerate(range(0, total, size))
    ]


def runs_between(breaks: np.ndarray) -> list[slice]:
    """Cuts a sequence into runs. `breaks` says of each two neighbours whether to cut between them."""
    starts = (np.flatnonzero(breaks) + 1).tolist()
    return [slice(*ends) for ends in itertools.pairwise([0, *starts, len(breaks) + 1])]


def aligned_empty(shape: tuple[int, ...]) -> np.ndarray:
    """TensorFlow and JAX take over an array without copying it only if it starts on a 64-byte boundary."""
    size = math.prod(shape) * DTYPE.itemsize
    buffer = np.empty(size + 64, np.uint8)
    start = -buffer.ctypes.data % 64
    return buffer[start : start + size].view(DTYPE).reshape(shape)
