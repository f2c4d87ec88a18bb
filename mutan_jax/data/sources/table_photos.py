"""The photos of a table: those that its cells name, and those that they hold."""

import collections
import functools
import hashlib
import logging
import os
import posixpath
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from mutan_jax.data.names import Name, as_number
from mutan_jax.data.photo_files import locate_files, namesakes_advice
from mutan_jax.data.sources.cells import text_of
from mutan_jax.data.sources.options import Options
from mutan_jax.data.split_names import split_called
from mutan_jax.errors import UserError, first_few
from mutan_jax.storage.writing import writing

logger = logging.getLogger(__name__)

_SAFE_NAME = re.compile(r"\w[\w .-]{0,100}", re.ASCII)


class Mention(NamedTuple):
    """`1.jpg` may be one photo in `train` and another in `test`."""

    name: str
    table: Path | None
    split: str


class TablePhotos:
    """Photos are looked for under `source`, or `options.images`. Those in cells are written to `keep_in`, once each."""

    def __init__(self, source: Path, keep_in: Path, options: Options) -> None:
        self._folder, self._keep_in = Path(options.images or source).resolve(), keep_in.resolve()
        self._options = options
        self._kept: dict[str, str] = {}  # By digest.

    def name_of(self, cell: Any) -> str:
        """Returns the photo's name, for now."""
        if isinstance(cell, list):
            if len(cell) > 1:
                raise UserError(f"it has {len(cell)} images, and a model takes one.")
            cell = cell[0] if cell else None
        if isinstance(cell, dict):  # As the Hugging Face hub stores an image.
            cell = self._keep(cell["bytes"], cell.get("path")) if cell.get("bytes") else cell.get("path")
        elif isinstance(cell, bytes) and b"\0" in cell:
            cell = self._keep(cell, None)
        return text_of(cell).replace("\\", "/")

    def find(self, places: Mapping[Mention, str]) -> tuple[Path, Mapping[Mention, str]]:
        """Returns the photos' folder, and the path under it for each mention whose photo exists.

        Where none is found, they are elsewhere, for `extract --images`, or only their features will be imported.
        """
        paths: dict[Mention, Path] = {}
        for home, mentions in self._by_home(places).items():
            files = locate_files(home, {mention.name: None for mention in mentions}, self._options.any_folder)
            paths |= {each: Path(os.path.normpath(files[each.name])) for each in mentions if each.name in files}
        if not paths:
            spellings = _one_spelling_each(dict.fromkeys(mention.name for mention in places))
            return self._folder, {mention: spellings[mention.name] for mention in places}
        if missing := [mention for mention in places if mention not in paths]:
            self._report(places[missing[0]], list(dict.fromkeys(mention.name for mention in missing)))
        root = Path(os.path.commonpath({self._above_named_folders(each.name, path) for each, path in paths.items()}))
        return root, {mention: path.relative_to(root).as_posix() for mention, path in paths.items()}

    def _report(self, place: str, missing: list[str]) -> None:
        namesakes = namesakes_advice(self._folder, missing)
        if not self._options.skip_missing:
            raise UserError(
                f"{place}: {self._folder} has no photo {first_few(missing)}. "
                f"Give their folder with --images, or leave out their rows with --skip-missing. {namesakes}".rstrip()
            )
        if namesakes:
            logger.warning("%s", namesakes)

    def _by_home(self, mentions: Iterable[Mention]) -> dict[Path, list[Mention]]:
        by_origin = collections.defaultdict(list)
        by_home: dict[Path, list[Mention]] = collections.defaultdict(list)
        for mention in mentions:
            by_origin[mention.table, mention.split].append(mention)
        for (table, split), own in by_origin.items():
            by_home[self._home(table, split, [mention.name for mention in own])] += own
        return by_home

    def _home(self, table: Path | None, split: str, names: Collection[str]) -> Path:
        """Returns the folder of a table's photos: its own, or its split's, or else that of all."""
        if self._options.any_folder:
            return self._folder
        beside = table.parent.resolve() if table and not self._options.images else self._folder
        if beside != self._folder and table and (table.stem == "metadata" or locate_files(beside, names)):
            return beside
        if any((self._folder / name).is_file() for name in names):
            return self._folder
        homes = [folder for folder in self._subfolders if split and split_called(folder.name) == split]
        homes = [folder for folder in homes if locate_files(folder, names)]
        return homes[0] if len(homes) == 1 else self._folder

    @functools.cached_property
    def _subfolders(self) -> list[Path]:
        return [*self._folder.glob("[!.]*/"), *self._folder.glob("[!.]*/[!.]*/")]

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
