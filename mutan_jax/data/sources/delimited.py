"""The rows of a CSV or TSV file."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

from mutan_jax.data.names import PHOTO_SUFFIXES
from mutan_jax.data.sources.columns import ColumnFinder
from mutan_jax.data.sources.headers import MOST_TITLE_LINES, header_place, numbered
from mutan_jax.data.sources.options import Options
from mutan_jax.data.sources.rows import Header, Parts, Row
from mutan_jax.errors import UserError
from mutan_jax.storage.reading import read_text

_DELIMITERS = "\t;|,"  # A comma comes last, as it is the likeliest to be part of a name.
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
    start, delimiter, header = _find_header(file, lines, finder, delimiter)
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
        cells = [cell.strip() for cell in cells]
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
    if delimiter == "\t" and min(line.count("\t"), following.count("\t")) >= width - 1:
        return line.split("\t"), 1
    reader = csv.reader(_from(lines, start), delimiter=delimiter, skipinitialspace=True, strict=True)
    cells = next(reader)
    if any(_holds_a_row(cell, delimiter) for cell in cells):
        raise csv.Error(f"a quote is left open, and takes in the next {reader.line_num - 1} lines")
    return cells, reader.line_num


def _holds_a_row(cell: str, delimiter: str) -> bool:
    """Whether a line within a quoted cell starts with an id, or has a photo's name for a cell."""
    mark, suffix = re.escape(delimiter), "|".join(map(re.escape, PHOTO_SUFFIXES))
    row = rf"\n\d+{mark}[^\d\s]|({suffix}){mark}|{mark}\S+({suffix})\n"
    return "\n" in cell and bool(re.search(row, cell, re.IGNORECASE))


def _from(lines: list[str], start: int) -> Iterator[str]:
    return (lines[number] for number in range(start, len(lines)))


def _find_header(file: Path, lines: list[str], finder: ColumnFinder, delimiter: str | None) -> tuple[int, str, Header]:
    """Returns the number of lines up to the header's end, the delimiter and the header."""
    starts = [number for number, line in enumerate(lines[:MOST_TITLE_LINES]) if line.strip(f' \n"{_DELIMITERS}')]
    readings = {mark: [_top_row(lines, start, mark) for start in starts] for mark in delimiter or _DELIMITERS}

    def merit(mark: str) -> tuple[int, int]:
        """The widest header, or else the most lines that it parts."""
        rows = [row for row, _ in readings[mark]]
        return max(map(len, filter(finder.is_header, rows)), default=0), sum(len(row) > 1 for row in rows)

    mark = max(readings, key=merit)
    if not any(merit(mark)):
        raise UserError(f"{file} has no cells between commas, semicolons, tabs or bars. See --delimiter.")
    rows, ends = zip(*readings[mark], strict=True)
    place = header_place(rows, finder, file)
    if place is None:
        return 0, mark, numbered(min(len(row) for row in rows if len(row) > 1))
    return ends[place], mark, rows[place]


def _top_row(lines: list[str], start: int, delimiter: str) -> tuple[Header, int]:
    """Returns a row that may be the header, and the number of lines up to its end."""
    reader = csv.reader(lines[start : start + MOST_TITLE_LINES], delimiter=delimiter, skipinitialspace=True)
    try:
        return tuple(name.strip() for name in next(reader)), start + reader.line_num
    except csv.Error:  # A cell past the limit, which is refused with its line once the rows are read.
        return (), start + 1
