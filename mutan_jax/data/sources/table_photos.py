"""The photos of a table: those that its cells name, and those that they hold."""

import hashlib
import os
import posixpath
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mutan_jax.data.names import Name, as_number
from mutan_jax.data.photo_files import locate_files
from mutan_jax.data.sources.cells import text_of
from mutan_jax.errors import UserError, first_few
from mutan_jax.storage.writing import writing

_SAFE_NAME = re.compile(r"\w[\w .-]{0,100}", re.ASCII)


class TablePhotos:
    """Photos are looked for under `folder`. Those that cells hold are written to `keep_in`, once each."""

    def __init__(self, folder: Path, keep_in: Path) -> None:
        self._folder, self._keep_in = folder.resolve(), keep_in.resolve()
        self._first_places: dict[str, str] = {}
        self._kept: dict[str, str] = {}  # By digest.

    def add(self, cell: Any, place: str) -> str:
        """Returns the photo's name, for now."""
        if isinstance(cell, dict):  # As the Hugging Face hub stores an image.
            cell = self._keep(cell["bytes"], cell.get("path")) if cell.get("bytes") else cell.get("path")
        elif isinstance(cell, bytes) and b"\0" in cell:
            cell = self._keep(cell, None)
        name = text_of(cell).replace("\\", "/")
        if not name:
            raise UserError("it names no image.")
        self._first_places.setdefault(name, place)
        return name

    def find(self, skip_missing: bool) -> tuple[Path, Mapping[str, str]]:
        """Returns the photos' folder, and the path under it for each name whose photo exists.

        Where none is found, they are elsewhere, for `extract --images`, or only their features will be imported.
        """
        files = locate_files(self._folder, self._first_places)
        if not files:
            return self._folder, _one_spelling_each(self._first_places)
        missing = [name for name in self._first_places if name not in files]
        if missing and not skip_missing:
            raise UserError(
                f"{self._first_places[missing[0]]}: {self._folder} has no photo {first_few(missing)}. "
                "Give their folder with --images, or leave out their rows with --skip-missing."
            )
        paths = {name: Path(os.path.normpath(file)) for name, file in files.items()}
        root = Path(os.path.commonpath({self._above_named_folders(name, path) for name, path in paths.items()}))
        return root, {name: path.relative_to(root).as_posix() for name, path in paths.items()}

    def _above_named_folders(self, name: str, path: Path) -> Path:
        """The folders that a table gives stay in a photo's name, as they may tell it from another of that name."""
        if path.is_relative_to(self._keep_in) or not path.is_relative_to(self._folder):
            return path.parent
        return path.parents[min(len(Name.of(name).folders), len(path.relative_to(self._folder).parts) - 1)]

    def _keep(self, content: bytes, name: str | None) -> str:
        """A name is never a path here, so it cannot lead out of the folder."""
        if not isinstance(content, bytes):
            raise UserError(f"expected the bytes of a photo, not {content!r:.80}.")
        digest = hashlib.sha256(content).hexdigest()
        if digest not in self._kept:
            name = re.split(r"[/\\]", str(name or ""))[-1]
            if not (_SAFE_NAME.fullmatch(name) and Name.of(name).suffix) or (self._keep_in / name).exists():
                name = f"{digest[:32]}{'.png' if content[1:4] == b'PNG' else '.jpg'}"
            with writing(self._keep_in / name):
                self._keep_in.mkdir(parents=True, exist_ok=True)
                (self._keep_in / name).write_bytes(content)
            self._kept[digest] = str(self._keep_in / name)
        return self._kept[digest]


def _one_spelling_each(names: Iterable[str]) -> dict[str, str]:
    """With no photos to tell, `./a.jpg` is `a.JPG`, and `042` is `42.jpg` if that is named and else `42`."""
    chosen: dict[tuple[tuple[str, ...], str], list[str]] = {}
    spellings = {}
    for text in sorted(names, key=lambda text: not Name.of(text).suffix):
        name = Name.of(text)
        rivals = chosen.setdefault((name.folders, name.key), [])
        same = [rival for rival in rivals if name.may_be(Name.of(rival))]
        if not same:
            rivals.append(as_number(text) or posixpath.normpath(text))
        spellings[text] = (same or rivals[-1:])[0]
    return spellings
