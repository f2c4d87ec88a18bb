"""Finding the header among the first rows of a text file or a sheet."""

import logging
import re
from collections.abc import Iterator, Sequence
from typing import Any

from mutan_jax.data.names import Name
from mutan_jax.data.sources.columns import ColumnFinder
from mutan_jax.data.sources.rows import Header, Row
from mutan_jax.errors import UserError, first_few

logger = logging.getLogger(__name__)

MOST_TITLE_LINES = 50


def grid_rows(grid: Sequence[Sequence[Any]], finder: ColumnFinder, where: str) -> Iterator[Row]:
    """Takes rows that are already parted into cells. Skips any title, blank rows and repeats of the header."""
    filled = [(number, cells) for number, cells in enumerate(grid, start=1) if any(cell != "" for cell in cells)]
    top = [tuple(map(str, cells)) for _, cells in filled[:MOST_TITLE_LINES]]
    if not top:
        return
    header, start = find_header(top, finder, where)
    for number, cells in filled[start:]:
        if len(cells) != len(header):
            raise UserError(f"{where}, row {number}: expected {len(header)} cells, not {cells!r:.80}.")
        if tuple(cells) != header:
            yield Row(f"{where}, row {number}", header, cells)


def find_header(rows: Sequence[Header], finder: ColumnFinder, where: object) -> tuple[Header, int]:
    """Returns the header, and how many of a table's first `rows`, none of them blank, come before its body.

    Where no row is a header, it takes the first of the widest, so that the caller can say what that lacks.
    """
    place = next((place for place, row in enumerate(rows) if finder.is_header(row)), None)
    if place is not None:
        header, titles, start = rows[place], rows[:place], place + 1
    elif finder.has_positions:
        start = _first_with_a_photo(rows, finder)
        width = min((len(row) for row in rows[start:] if len(row) > 1), default=1)
        header, titles = _numbered(width), rows[:start]
        logger.info("The rows of %s start with %s", where, f"{list(rows[start])!r:.100}")
    else:
        place = max(range(min(5, len(rows))), key=lambda place: _filled(rows[place]))
        header, titles, start = rows[place], [], place + 1
    if titles:
        shown = [f"{' '.join(filter(None, row))!r:.60}" for row in titles]
        logger.info("Skipped at the top of %s: %s", where, first_few(shown))
    return header, start


def _first_with_a_photo(rows: Sequence[Header], finder: ColumnFinder) -> int:
    """Unlike a title or a column's name, a photo's has a suffix or a number."""

    def image_of(row: Header) -> str:
        header = _numbered(len(row))
        return row[finder.places("image", header)[0]] if finder.is_header(header) and _filled(row) > 1 else ""

    images = list(map(image_of, rows))
    for is_photo in (lambda image: Name.of(image).suffix, re.compile(r"\d").search):
        first = next((place for place, image in enumerate(images) if is_photo(image)), None)
        if first is not None and all(map(is_photo, filter(None, images[first:]))):
            return first
    return next((place for place, image in enumerate(images) if image), 0)


def _numbered(width: int) -> Header:
    return tuple(str(position) for position in range(1, width + 1))


def _filled(row: Header) -> int:
    return sum(map(bool, row))
