"""The photos under a folder, and whether any has since come or gone."""

import os
from pathlib import Path

from mutan_jax.data.photo_files import photos_among


class PhotoFolder:
    """Follows links, each folder once. Hidden files and folders are passed over.

    Attributes:
        files: its photos, sorted.
        unlisted: the folders that could not be read.
    """

    def __init__(self, folder: Path) -> None:
        self._times: dict[Path, int | None] = {}
        self.unlisted: list[Path] = []
        found, visited = list[Path](), {folder.resolve()}
        for parent, folders, names in os.walk(folder, followlinks=True, onerror=self._note):
            self._times[Path(parent)] = _time_of(Path(parent))
            found += [Path(parent, name) for name in names]
            unvisited = {Path(parent, name).resolve(): name for name in sorted(folders, reverse=True) if name[0] != "."}
            folders[:] = [name for place, name in unvisited.items() if place not in visited]
            visited |= unvisited.keys()
        self.files = [file for file in photos_among(found) if file.is_file()]

    def has_changed(self) -> bool:
        """Asks only the folders, which is quick for any number of photos."""
        return any(_time_of(folder) != time for folder, time in self._times.items())

    def _note(self, error: OSError) -> None:
        self.unlisted.append(Path(error.filename))


def _time_of(folder: Path) -> int | None:
    try:
        return folder.stat().st_mtime_ns
    except OSError:
        return None
