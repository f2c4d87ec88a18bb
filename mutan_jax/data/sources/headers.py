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
    place = header_place(top, finder, where)
    header, body = (numbered(len(top[0])), filled) if place is None else (top[place], filled[place + 1 :])
    for number, cells in body:
        if len(cells) != len(header):
            raise UserError(f"{where}, row {number}: expected {len(header)} cells, not {cells!r:.80}.")
        if tuple(cells) != header:
            yield Row(f"{where}, row {number}", header, cells)


def header_place(rows: Sequence[Header], finder: ColumnFinder, where: object) -> int | None:
    """Returns None for a table that has only positions. `rows` are its first, and none is blank.

    Where no row is a header, it takes the first of the widest, so that the caller can say what that lacks.
    """
    place = next((place for place, row in enumerate(rows) if finder.is_header(row)), None)
    if place is None and finder.has_positions:
        place = _above_first_photo(rows, finder)
        if place is None:
            logger.info("%s has no header, and starts with %s", where, f"{list(rows[0])!r:.100}")
            return None
        logger.info("The header of %s is %s", where, f"{list(rows[place])!r:.100}")
    if place is None:
        return max(range(min(5, len(rows))), key=lambda place: sum(map(bool, rows[place])))
    if titles := [f"{' '.join(filter(None, row))!r:.60}" for row in rows[:place]]:
        logger.info("Skipped above the header of %s: %s", where, first_few(titles))
    return place


def numbered(width: int) -> Header:
    return tuple(str(position) for position in range(1, width + 1))


def _names_a_photo(cell: str) -> bool:
    """Unlike a column's name, a photo's has a suffix or a number."""
    return bool(Name.of(cell.strip()).suffix or re.search(r"\d", cell))


def _above_first_photo(rows: Sequence[Header], finder: ColumnFinder) -> int | None:
    for place, row in enumerate(rows):
        header = numbered(len(row))
        if finder.is_header(header) and _names_a_photo(row[finder.places("image", header)[0]]):
            is_titled = sum(map(bool, rows[0])) < sum(map(bool, row))
            return place - 1 if place == 1 or (place and is_titled) else None
    return None
