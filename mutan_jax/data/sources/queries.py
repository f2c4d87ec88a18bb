"""A table of new questions or queries, whose rows are kept as they are, to be written back with their results."""

import collections
from pathlib import Path
from typing import Any, NamedTuple

from mutan_jax.data.sources.cells import text_of
from mutan_jax.data.sources.columns import ColumnFinder, Columns
from mutan_jax.data.sources.options import Options
from mutan_jax.data.sources.rows import Header, Row
from mutan_jax.data.sources.table_files import tables_of
from mutan_jax.data.sources.table_photos import Mention, TablePhotos
from mutan_jax.errors import UserError, first_few


class Queries(NamedTuple):
    header: list[str]
    rows: list[list[Any]]
    places: list[str]  # For messages.
    texts: list[str] | None
    photos: list[Path | None] | None  # None for one that is missing.


class _QueryFinder(ColumnFinder):
    """Questions need a photo and a text. A search needs one of the two, and takes the text if it has both."""

    def __init__(self, options: Options, needs_both: bool) -> None:
        super().__init__(options.columns)
        self._needs_both = needs_both

    def is_header(self, header: Header) -> bool:
        if self._needs_both or self.has_positions:
            return super().is_header(header)
        return bool(self._roles(header))

    def _roles(self, header: Header) -> Columns:
        roles = sorted(("question", "caption"), key=lambda role: role not in self.chosen)
        text, image = (
            next(filter(None, (self.places(role, header) for role in roles)), []),
            self.places("image", header),
        )
        if not self._needs_both and text and image:
            text, image = ([], image) if self.chosen.keys() == {"image"} else (text, [])
        return {role: places for role, places in {"question": text, "image": image}.items() if places}

    def _checked(self, header: Header) -> Columns:
        self.require_chosen(header)
        found = self._roles(header)
        if len(found) < 1 + self._needs_both or any(len(places) > 1 for places in found.values()):
            joint = "and" if self._needs_both else "or"
            raise UserError(f"Say which to use, with --column question=NAME {joint} --column image=NAME.")
        return found


def read_queries(file: Path, options: Options, keep_photos_in: Path, needs_both: bool) -> Queries:
    if not file.is_file():
        raise UserError(f"The table {file} does not exist, or is a folder.")
    finder, photos = _QueryFinder(options, needs_both), TablePhotos(file.parent, keep_photos_in, options)
    rows = [row for table in tables_of(file, finder, options) for row in table.rows]
    if not rows:
        raise UserError(f"{file} has no rows.")

    def column(role: str, read: Any) -> list[str] | None:
        if role not in finder.columns(rows[0].header, rows[0].place):
            return None
        return [_cell(row, finder.columns(row.header, row.place).get(role, []), read) for row in rows]

    names = column("image", photos.name_of)
    found = _located([Mention(name, file, "") for name in names], rows, photos, options) if names else None
    records = list(map(_record, rows))
    keys = list(dict.fromkeys(key for record in records for key in record))
    cells = [[record.get(key) for key in keys] for record in records]
    return Queries([name for name, _ in keys], cells, [row.place for row in rows], column("question", text_of), found)


def _cell(row: Row, places: list[int], read: Any) -> str:
    try:
        return read(row.cells[places[0]] if places and places[0] < len(row.cells) else None)
    except UserError as error:
        raise UserError(f"{row.place}: {error}") from None


def _record(row: Row) -> dict[tuple[str, int], Any]:
    """Columns of one name are told apart by their turn. A photo's bytes are not written back."""
    turns = collections.Counter[str]()
    record = {}
    for name, cell in zip(row.header, row.cells, strict=False):
        turns[name] += 1
        is_photo = isinstance(cell, dict) and isinstance(cell.get("bytes"), bytes)
        record[name, turns[name]] = cell.get("path") if is_photo else None if isinstance(cell, bytes) else cell
    return record


def _located(mentions: list[Mention], rows: list[Row], photos: TablePhotos, options: Options) -> list[Path | None]:
    folder, names = photos.find({each: row.place for each, row in zip(mentions, rows, strict=True) if each.name})
    paths = {mention: folder / name for mention, name in names.items() if (folder / name).is_file()}
    if not paths:
        shown = first_few(list(dict.fromkeys(mention.name for mention in mentions)))
        raise UserError(f"{folder} has none of the photos {shown}. Give their folder with --images.")
    return list(map(paths.get, mentions))
