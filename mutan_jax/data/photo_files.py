"""The files of photos: finding them, and telling by their content which are the same."""

import collections
import functools
import hashlib
import posixpath
import re
from collections.abc import Buffer, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from jaxtyping import UInt64

from mutan_jax.data.names import PHOTO_SUFFIXES, Name, match_names
from mutan_jax.data.split_names import without_splits
from mutan_jax.errors import UserError, first_few
from mutan_jax.storage.paths import AnyPath, Zipped
from mutan_jax.storage.reading import read_bytes, zipped_files

UNKNOWN, DAMAGED = 0, 1  # In place of a digest.


def locate_photos(folder: AnyPath, names: Collection[str], any_folder: bool = False) -> dict[str, Path | Zipped]:
    """Returns the photos that exist: as files, or else in the folder's zips. Those in a bucket are not read."""
    if not isinstance(folder, Path):
        return {}
    found: dict[str, Path | Zipped] = {**locate_files(folder, names, any_folder)}
    if len(found) < len(names):
        members = (member for archive in sorted(folder.glob("[!.]*.zip")) for member in zipped_files(archive))
        photos = {member.at: member for member in members if member.suffix.lower() in PHOTO_SUFFIXES}
        paths = _matched([name for name in names if name not in found], list(photos), folder)
        found |= {name: photos[path] for name, path in (paths if any_folder else _in_usual_folders(paths)).items()}
    return found


def locate_files(folder: Path, names: Collection[str], any_folder: bool = False) -> dict[str, Path]:
    """Returns the photos that exist under their very names, or else under others for them.

    Names that give the same folder, or none, mean one folder, unless `any_folder` is set.
    """
    exact = {name: name for name in names if (folder / name).is_file()}
    others = {}
    if len(exact) < len(names):
        others = _matched([name for name in names if name not in exact], photos_under(folder), folder)
    if others and not any_folder:
        others = _in_usual_folders(exact | others)
    return {name: folder / path for name, path in (exact | others).items()}


def _in_usual_folders(paths: dict[str, str]) -> dict[str, str]:
    """Drops each file that is not where most of its like are: it may be a missing photo's mask, or its thumbnail."""
    family = functools.cache(_family)
    places = {name: (posixpath.dirname(name), family(posixpath.dirname(path))) for name, path in paths.items()}
    usual: dict[str, str] = {}
    for (given, found), _ in collections.Counter(places.values()).most_common():
        usual.setdefault(given, found)
    return {name: paths[name] for name, (given, found) in places.items() if found == usual[given]}


def _family(folder: str) -> str:
    """Is the same for `train2014` and `val2014`, and for `VG_100K` and `VG_100K_2`."""
    return "/".join(re.sub(r"[\W\d_]", "", without_splits(part)) for part in folder.split("/"))


def namesakes_advice(folder: Path, missing: Sequence[str]) -> str:
    """Names the files that were not taken for missing photos, as they are in other folders."""
    wanted = {name.key: name for name in map(Name.of, missing)}
    offered = {path: Name.of(path) for path in photos_under(folder)}
    namesakes = [path for path, name in offered.items() if name.key in wanted and wanted[name.key].may_be(name)]
    if not namesakes:
        return ""
    return f"Other folders have {first_few(namesakes)}. If those are the photos, give --any-folder."


def _matched(names: list[str], offered: list[str], folder: Path) -> dict[str, str]:
    places = match_names(names, offered, folder, "Give the folder of the right photos with --images.")
    return {name: offered[place] for name, place in places.items()}


def find_photos(folder: Path, names: Sequence[str]) -> list[Path | Zipped]:
    """Checks for all photos at once, so that a missing one does not stop the work hours in."""
    found = locate_photos(folder, names)
    if missing := [folder / name for name in names if name not in found]:
        raise UserError(
            f"{len(missing):,} of {len(names):,} photos are missing: {first_few(missing)}. "
            "If they are elsewhere, give that folder with --images."
        )
    return [found[name] for name in names]


def digest_of(content: Buffer) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


def file_digests(files: Sequence[Path | Zipped | None]) -> UInt64[np.ndarray, "files"]:
    def digest(file: Path | Zipped | None) -> int:
        return UNKNOWN if file is None else digest_of(read_bytes(file))

    with ThreadPoolExecutor() as pool:
        return np.fromiter(pool.map(digest, files), np.uint64)


def photos_at_hand(folder: AnyPath, names: Sequence[str]) -> dict[str, Path | Zipped]:
    """Is `locate_photos` for work that goes on without photos. `extract` is where a doubtful name is refused."""
    try:
        return locate_photos(folder, names)
    except UserError:
        return {}


def find_twins(folder: Path, names: Collection[str]) -> dict[str, str]:
    """Maps each photo that has the very bytes of others to the first of their names."""
    files = photos_at_hand(folder, sorted(names))
    sizes = {name: _size(file) for name, file in files.items()}
    counts = collections.Counter(sizes.values())
    # Only files of one size need be read. An empty file is a placeholder, and no photo.
    candidates = sorted(name for name, size in sizes.items() if size and counts[size] > 1)
    digests = file_digests([files[name] for name in candidates])
    firsts: dict[int, str] = {}
    return {name: firsts.setdefault(digest, name) for name, digest in zip(candidates, digests, strict=True)}


def _size(file: Path | Zipped) -> int:
    return file.stat().st_size if isinstance(file, Path) else file.root.getinfo(file.at).file_size


def photos_among(paths: Iterable[Path]) -> list[Path]:
    """Hidden files are no photos, whatever their suffix: macOS puts a `._NAME` beside each file that it copies."""
    return sorted(path for path in paths if path.suffix.lower() in PHOTO_SUFFIXES and not path.name.startswith("."))


def photos_under(folder: Path, depth: int = 3) -> list[str]:
    """Names the photos in a folder, and up to `depth` folders down."""
    paths = (path for level in range(depth + 1) for path in folder.glob("[!.]*/" * level + "*.*"))
    return [path.relative_to(folder).as_posix() for path in photos_among(paths)]
