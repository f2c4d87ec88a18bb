"""The rows of a CSV or TSV file."""

import contextlib
import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

from mutan_jax.data.names import PHOTO_SUFFIXES
from mutan_jax.data.sources.columns import ColumnFinder
from mutan_jax.data.sources.headers import MOST_TITLE_LINES, find_header
from mutan_jax.data.sources.options import Options
from mutan_jax.data.sources.rows import Header, Parts, Row
from mutan_jax.errors import UserError
from mutan_jax.storage.reading import read_text

_DELIMITERS = "\t;|,"  # A comma comes last, as it is the likeliest to be part of a name.
_SUFFIX = f"(?i:{'|'.join(map(re.escape, PHOTO_SUFFIXES))})"
_LONE_PHOTO = re.compile(f"[^{_DELIMITERS}]+{_SUFFIX}")
# One row of Kaggle's Flickr30k lacks a delimiter.
_KAGGLE_HEADER = "image_name| comment_number| comment"
_MISSING_BAR = re.compile(r"^(\d+\.jpg\| \d) (?=[^|\n]*$)", re.MULTILINE)


def read(file: Path, finder: ColumnFinder, options: Options) -> Parts:
    return {"": delimited_rows(file, read_text(file, options.encoding), finder, options.delimiter)}


def delimited_rows(file: Path, text: str, finder: ColumnFinder, delimiter: str | None = None) -> Iterator[Row]:
    """Skips any title above the header, blank rows, and the header where files were joined end to end."""
    text = text.replace("\ufeff", "")  # Each of the joined files may have had its mark.
    if _KAGGLE_HEADER in text:
        text = _MISSING_BAR.sub(r"\1|", text)
    if not text.strip():
        return
    lines = [line.removesuffix("\n") + "\n" for line in io.StringIO(text)]
    start, delimiter, header = _top(file, lines, finder, delimiter)
    named = header[: max(position for position, name in enumerate(header, start=1) if name)]
    last_role = finder.last_role(header)
    while start < len(lines):
        place = f"{file}, line {start + 1}"
        try:
            cells, count = _record(lines, start, delimiter, len(header))
            if last_role == "caption" and any(map(str.strip, cells[len(header) :])):  # Its commas need no quotes.
                cells = next(csv.reader(lines[start : start + count], delimiter=delimiter))
                cells[len(header) - 1 :] = [delimiter.join(cells[len(header) - 1 :])]
        except csv.Error as error:
            raise UserError(f"{place}: {error}.") from error
        cells = list(map(str.strip, cells))
        if any(cells) and tuple(cells) != header:
            expected = f"{place}: expected {len(named)} cells, not {lines[start].strip()!r:.80}. A {delimiter!r}"
            if len(cells) < len(named):
                raise UserError(f"{expected} seems to be missing.")
            # Where the last column may be empty, an empty cell too many may be that one, pushed along.
            if any(cells[len(named) :]) or (len(cells) > len(header) and not last_role):
                raise UserError(f"{expected} in a cell needs quotes, and each column a name.")
            yield Row(place, named, cells[: len(named)])
        start += count


def _record(lines: list[str], start: int, delimiter: str, width: int) -> tuple[list[str], int]:
    """Returns the cells of the row that begins at a line, and its number of lines."""
    line = lines[start]
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    if not (cells and cells[-1].endswith("\n")):
        return cells, 1
    # A quote is open. Many who write tabs quote nothing, so it is text if this line and the next are whole rows.
    following = next((later for later in _from(lines, start + 1) if later.strip()), line)
    are_rows = all(each.rstrip().count("\t") < width <= each.count("\t") + 1 for each in (line, following))
    if delimiter == "\t" and width > 1 and are_rows:
        return line.split("\t"), 1
    reader = csv.reader(_from(lines, start), delimiter=delimiter, skipinitialspace=True, strict=True)
    cells = next(reader)
    if any(_holds_a_row(cell, delimiter, after_id=cells[0].isdecimal()) for cell in cells if "\n" in cell):
        raise csv.Error(f"a quote is left open, and takes in the next {reader.line_num - 1} lines")
    return cells, reader.line_num


def _holds_a_row(cell: str, delimiter: str, after_id: bool) -> bool:
    """Whether a line within a quoted cell has a photo's name for a cell, or starts with an id as its row does."""
    mark = re.escape(delimiter)
    has_photo = re.search(rf"{_SUFFIX}{mark}|{mark}[^\s{mark}]+{_SUFFIX}\n", cell)
    return bool(has_photo or (after_id and re.search(rf"\n\d+{mark}\D", cell)))


def _from(lines: list[str], start: int) -> Iterator[str]:
    return (lines[number] for number in range(start, len(lines)))


def _top(file: Path, lines: list[str], finder: ColumnFinder, delimiter: str | None) -> tuple[int, str, Header]:
    """Returns the number of lines above the body, the delimiter and the header."""
    readings = {mark: _top_rows(lines, mark) for mark in delimiter or _DELIMITERS}

    def merit(mark: str) -> tuple[int, int, int]:
        """The widest header, or else the most photos' names set apart, or else the most rows that it parts."""
        parted = [row for row in readings[mark].values() if len(row) > 1]
        photos = sum(any(map(_LONE_PHOTO.fullmatch, row)) for row in parted)
        return max(map(len, filter(finder.is_header, parted)), default=0), photos, len(parted)

    mark = max(readings, key=merit)
    if (
        not merit(mark)[0]
        and not finder.has_positions
        and any(map(finder.is_header, next(iter(readings.values())).values()))
    ):
        mark = next(iter(readings))  # One column, as a list of queries has. Its commas are text.
    elif not any(merit(mark)):
        raise UserError(f"{file} has no cells between commas, semicolons, tabs or bars. See --delimiter.")
    ends, rows = zip(*readings[mark].items(), strict=True)
    header, above = find_header(rows, finder, file)
    return (0, *ends)[above], mark, header


def _top_rows(lines: list[str], delimiter: str) -> dict[int, Header]:
    """Returns those that may be the header, by the number of lines up to their ends."""
    reader, rows = csv.reader(lines[:MOST_TITLE_LINES], delimiter=delimiter, skipinitialspace=True), {}
    with contextlib.suppress(csv.Error):  # A cell past the limit is refused, with its line, once the rows are read.
        for cells in reader:
            rows[reader.line_num] = tuple(map(str.strip, cells))
    return {end: row for end, row in rows.items() if any(row)}
