"""The arrays in a `.npy`, `.npz` or HDF5 file, read a row at a time, so that memory does not grow with the file."""

import contextlib
import functools
import math
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from mutan_jax.errors import UserError

HDF5_SUFFIXES = (".hdf5", ".h5")
_MOST_BYTES_BY_COLUMN = 2**32


@contextlib.contextmanager
def arrays_of(file: Path) -> Iterator[Mapping[str, Any]]:
    """Yields arrays by name. Each has `shape` and `dtype`, and gives a row for `[row]` and all for `[()]`."""
    try:
        if file.suffix.lower() in HDF5_SUFFIXES:
            with h5py.File(file, "r", locking=False) as content:
                names: list[str] = []
                content.visit(names.append)
                yield {name: array for name in names if getattr(array := content[name], "shape", None) is not None}
        elif file.suffix.lower() == ".npz":
            with zipfile.ZipFile(file) as archive:
                latest = functools.lru_cache(maxsize=1)(archive.open)
                yield {
                    member.filename.removesuffix(".npy"): _Npy(functools.partial(latest, member), member.file_size)
                    for member in archive.infolist()
                }
        else:
            with file.open("rb") as stream:
                yield {"features": _Npy(lambda: stream, file.stat().st_size)}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"Cannot read {file}: {getattr(error, 'strerror', None) or error}") from error


class _Npy:
    """Unlike NumPy's memory map, it reads a member of a zip too, and keeps no page that it has read."""

    def __init__(self, stream: Callable[[], IO[bytes]], size: int) -> None:
        self._stream, file = stream, stream()
        first_version = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
        self.shape, self._by_column, self.dtype = read_header(file)
        self._start, needed = file.tell(), math.prod(self.shape) * self.dtype.itemsize
        if not self.dtype.hasobject and size < self._start + needed:
            raise ValueError(f"it is cut short, at {size:,} of {self._start + needed:,} bytes")
        if self._by_column and needed > _MOST_BYTES_BY_COLUMN:
            raise ValueError("it is in Fortran order and over 4 GB. Save np.ascontiguousarray of it")

    def __getitem__(self, row: int | tuple[()]) -> np.ndarray:
        if self.dtype.hasobject:
            raise ValueError("it holds pickled objects, which are never loaded. Save numbers, and names as dtype=str")
        if not isinstance(row, int):
            return self._read(0, self.shape)
        return self._whole[row] if self._by_column else self._read(row, self.shape[1:])

    @functools.cached_property
    def _whole(self) -> np.ndarray:
        return self[()]

    def _read(self, index: int, shape: tuple[int, ...]) -> np.ndarray:
        size, file = math.prod(shape) * self.dtype.itemsize, self._stream()
        file.seek(self._start + index * size)
        return np.frombuffer(file.read(size), self.dtype).reshape(shape, order="F" if self._by_column else "C")
