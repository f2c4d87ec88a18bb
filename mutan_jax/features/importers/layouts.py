"""Other people's files of features: which images each holds, and how to read one's values."""

import base64
import binascii
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from mutan_jax.data.names import Name, as_number
from mutan_jax.errors import UserError
from mutan_jax.features.importers.arrays import HDF5_SUFFIXES, arrays_of
from mutan_jax.storage.reading import read_lines

SUFFIXES = (*HDF5_SUFFIXES, ".npy", ".npz", ".tsv")
_FEATURE_KEYS = ("att", "noatt", "features", "image_features", "feats", "feat", "x", "embedding", "arr_0")
_NAME_KEYS = ("names", "image_names", "images", "image_ids", "ids")
_LONGEST_LINE = 2**27

Shape = tuple[int, ...]


class Listing(NamedTuple):
    """Entry i of `names` and `shapes` describes row i. `read` yields the values of some rows, given in rising order."""

    file: Path
    names: Sequence[str]
    shapes: Sequence[Shape]
    read: Callable[[Sequence[int]], Iterator[np.ndarray]]
    channels: str | None = None  # `first` or `last`, where the layout says.


def list_arrays(
    file: Path, names_file: Path | None, pooled: bool, identify: Callable[[Listing], list[str] | None]
) -> Listing:
    """Lists a file of one array whose rows are images, of one array for each image, or of one image's array.

    Args:
        file: `.npy`, `.npz` or HDF5.
        names_file: the rows' names, in place of those beside the file or in it.
        pooled: read the authors' means, where they are there, in place of their grids.
        identify: names the rows of an array that has no list, if it can.
    """
    with arrays_of(file) as arrays:
        keys = [key for key in ("noatt",) * pooled + _FEATURE_KEYS if key in arrays]
        names = _names(file, names_file, arrays)
        numeric = [key for key in arrays if arrays[key].dtype.kind in "fiu" and key not in _NAME_KEYS]
        named_by_keys = len(numeric) > 1 or any(Name.of(key).suffix or as_number(key) for key in numeric)
        if not keys and names is None and named_by_keys:
            return Listing(file, numeric, [arrays[key].shape for key in numeric], _reader(file, numeric))
        if not keys and len(numeric) != 1:
            raise UserError(f"{file} holds the arrays {', '.join(arrays)}. Call the one to import 'features'.")
        key = (keys or numeric)[0]
        if key not in numeric or not (shape := arrays[key].shape):
            raise UserError(f"{file} holds {arrays[key].dtype} of shape {arrays[key].shape}, not an array of numbers.")
    read = functools.partial(_rows_of, file, key)
    listing = Listing(file, (), [shape[1:]] * shape[0], read, "first" if key == "att" else None)
    if names is None and (names := identify(listing)) is None:
        return Listing(file, [file.stem], [shape], _reader(file, [key]))
    if len(names) != shape[0]:
        raise UserError(f"{file} has {shape[0]:,} rows, and its list of names has {len(names):,}.")
    return listing._replace(names=names)


def _names(file: Path, names_file: Path | None, arrays: Mapping[str, Any]) -> list[str] | None:
    if names_file or file.with_suffix(".txt").is_file():
        return [line.strip("\"'") for _, line in read_lines(names_file or file.with_suffix(".txt"))]
    key = next((key for key in _NAME_KEYS if key in arrays and len(arrays[key].shape) == 1), None)
    if key is None:
        return None
    return [name.decode() if isinstance(name, bytes) else str(name) for name in arrays[key][()].tolist()]


def _rows_of(file: Path, key: str, rows: Sequence[int]) -> Iterator[np.ndarray]:
    with arrays_of(file) as arrays:
        yield from (arrays[key][row] for row in rows)


def _reader(file: Path, keys: Sequence[str]) -> Callable[[Sequence[int]], Iterator[np.ndarray]]:
    def read(rows: Sequence[int]) -> Iterator[np.ndarray]:
        with arrays_of(file) as arrays:
            yield from (arrays[keys[row]][()] for row in rows)

    return read


def list_bottom_up(file: Path) -> Listing:
    """A line starts with the image's id, and ends with the number of boxes and, in base64, those and their features."""
    names: list[str] = []
    shapes: list[Shape] = []
    places = []
    bar = tqdm(desc=file.name, total=file.stat().st_size, unit="B", unit_scale=True, leave=False, delay=1, disable=None)
    with file.open("rb", 2**22) as stream, bar:
        for number, line in enumerate(iter(lambda: stream.readline(_LONGEST_LINE), b""), start=1):
            bar.update(len(line))
            cells = line.rstrip().split(b"\t")
            if cells == [b""] or (not names and cells[-1].lower() == b"features"):
                continue
            if len(cells) < 6 or not cells[-3].isdigit() or not int(cells[-3]):
                raise UserError(
                    f"{file}, line {number}: expected an id, a width, a height, a number of boxes above 0, the boxes "
                    "and their features, between tabs."
                )
            size = len(_unwrapped(cells[-1]).rstrip(b"=")) * 3 // 4
            channels, rest = divmod(size, 4 * int(cells[-3]))
            if rest or not channels or (shapes and channels != shapes[0][1]):
                raise UserError(
                    f"{file}, line {number}: its features are cut short, or not those of {int(cells[-3])} boxes."
                )
            names.append(cells[0].decode("utf-8-sig", "replace").strip('" '))
            shapes.append((int(cells[-3]), channels))
            places.append((number, stream.tell() - len(line)))

    def read(rows: Sequence[int]) -> Iterator[np.ndarray]:
        with file.open("rb", 2**22) as stream:
            for row in rows:
                stream.seek(places[row][1])
                try:
                    content = base64.b64decode(
                        _unwrapped(stream.readline().rstrip().rpartition(b"\t")[2]), validate=True
                    )
                except binascii.Error as error:
                    raise UserError(f"{file}, line {places[row][0]}: its features are damaged: {error}.") from error
                yield np.frombuffer(content, "<f4").reshape(shapes[row])

    return Listing(file, names, shapes, read, "last")


def _unwrapped(cell: bytes) -> bytes:
    """The original script, run under Python 3, writes b'...' round its base64."""
    return cell[2:-1] if cell.startswith(b"b'") else cell
