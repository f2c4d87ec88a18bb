"""The rows of a CSV, TSV, JSON Lines or Parquet file. No cell of text is ever taken for a number or a null."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet

from mutan_jax.data.names import PHOTO_SUFFIXES
from mutan_jax.errors import UserError
from mutan_jax.storage.reading import read_text

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
_DELIMITERS = "\t;|,"  # A comma comes last, as it is the likeliest to be part of a name.
_MOST_TITLE_LINES = 50
# One row of Kaggle's Flickr30k lacks a delimiter.
_KAGGLE_HEADER = "image_name| comment_number| comment"
_MISSING_BAR = re.compile(r"^(\d+\.jpg\| \d) (?=[^|\n]*$)", re.MULTILINE)

Header = tuple[str, ...]


class Row(NamedTuple):
    place: str  # The file and the line, for messages.
    header: Header
    cells: Sequence[Any]


class Layout(NamedTuple):
    """What the caller knows of a header in a delimited file."""

    is_header: Callable[[Header], bool]
    last_role: Callable[[Header], str | None]  # That of the last column, if it is never empty.


def read_rows(file: Path, layout: Layout, encoding: str | None = None, delimiter: str | None = None) -> Iterator[Row]:
    suffix = file.suffix.lower()
    if suffix in _WORKBOOKS:
        raise UserError(f"{file} is a workbook. Save its sheet as CSV, and give that file.")
    if suffix == ".parquet":
        return _parquet_rows(file)
    text = read_text(file, encoding)
    if suffix in (".jsonl", ".ndjson", ".json"):
        return _json_rows(file, text)
    return delimited_rows(file, text, layout, delimiter)


def delimited_rows(file: Path, text: str, layout: Layout, delimiter: str | None = None) -> Iterator[Row]:
    """Skips any title above the header, blank rows, and the header where files were joined end to end."""
    text = text.replace("\ufeff", "")  # Each of the joined files may have had its mark.
    if _KAGGLE_HEADER in text:
        text = _MISSING_BAR.sub(r"\1|", text)
    if not text.strip():
        return
    lines = [line.removesuffix("\n") + "\n" for line in io.StringIO(text)]
    start, delimiter, header = _find_header(file, lines, layout, delimiter)
    named = header[: max(index for index, name in enumerate(header, start=1) if name)]
    reader, first = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True), start
    last_role = layout.last_role(header)
    try:
        for cells in reader:
            own = lines[first : start + reader.line_num]
            if len(own) > 1 or (cells and cells[-1].endswith("\n")):
                _require_closed_quotes(own, cells, delimiter)
            if last_role == "caption" and any(map(str.strip, cells[len(header) :])):  # Its commas need no quotes.
                cells = next(csv.reader(own, delimiter=delimiter))
                cells[len(header) - 1 :] = [delimiter.join(cells[len(header) - 1 :])]
            cells = [cell.strip() for cell in cells]
            if any(cells) and tuple(cells) != header:
                # Where the last column may be empty, an empty cell too many may be that one, pushed along.
                if len(cells) < len(named) or any(cells[len(named) :]) or (len(cells) > len(header) and not last_role):
                    cause = (
                        "seems to be missing"
                        if len(cells) < len(named)
                        else "in a cell needs quotes, and each column a name"
                    )
                    raise csv.Error(f"expected {len(named)} cells, not {own[0].strip()!r:.80}. A {delimiter!r} {cause}")
                yield Row(f"{file}, line {first + 1}", named, cells[: len(named)])
            first += len(own)
    except csv.Error as error:
        raise UserError(f"{file}, line {first + 1}: {error}.") from error


def _require_closed_quotes(lines: list[str], cells: list[str], delimiter: str) -> None:
    """A quote that is left open swallows the rows after it, up to the end or to another stray one."""
    next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    if any("\n" in cell and suffix + delimiter in cell.lower() for cell in cells for suffix in PHOTO_SUFFIXES):
        raise csv.Error(f"a quote is left open, and takes in the next {len(lines) - 1} lines")


def _find_header(file: Path, lines: list[str], layout: Layout, delimiter: str | None) -> tuple[int, str, Header]:
    """Returns the number of lines up to the header's end, the delimiter and the header.

    Where no line is a header, it returns the first of the widest, so that the caller can say what it lacks.
    """
    candidates, sniffer = [], csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    for number, line in enumerate(lines[:_MOST_TITLE_LINES]):
        try:
            mark = delimiter or sniffer.sniff(line[:2000], _DELIMITERS).delimiter
            reader = csv.reader(lines[number : number + _MOST_TITLE_LINES], delimiter=mark, skipinitialspace=True)
            header = tuple(name.strip() for name in next(reader))
        except csv.Error:
            continue
        if layout.is_header(header):
            return number + reader.line_num, mark, header
        if any(header):
            candidates.append((number + reader.line_num, mark, header))
    if not candidates:
        raise UserError(f"{file} has no header of cells between commas, semicolons, tabs or bars. See --delimiter.")
    return max(candidates[:5], key=lambda candidate: sum(map(bool, candidate[2])))


def parse_json(text: str) -> Any:
    """Numbers stay as they are written."""
    return json.loads(text, parse_int=str, parse_float=str)


def _json_rows(file: Path, text: str) -> Iterator[Row]:
    """Takes one object a line, or one list of them."""

    def parsed(place: str, content: str) -> Any:
        try:
            return parse_json(content)
        except (ValueError, RecursionError) as error:
            raise UserError(f"{place} is not valid JSON, or is cut short: {error}") from error

    if text.lstrip().startswith("["):
        records = ((f"{file}, entry {n}", record) for n, record in enumerate(parsed(str(file), text), start=1))
    else:
        lines = ((f"{file}, line {n}", line) for n, line in enumerate(io.StringIO(text), start=1) if line.strip())
        records = ((place, parsed(place, line)) for place, line in lines)
    for place, record in records:
        if not isinstance(record, dict):
            raise UserError(f"{place}: expected an object with a key for each column, not {record!r:.80}.")
        yield Row(place, tuple(record), list(record.values()))


def _parquet_rows(file: Path) -> Iterator[Row]:
    try:
        with pyarrow.parquet.ParquetFile(file) as table:
            header, batches = tuple(table.schema_arrow.names), table.iter_batches(256)  # A row may hold a photo.
            rows = (cells for batch in batches for cells in zip(*(column.to_pylist() for column in batch), strict=True))
            for number, cells in enumerate(rows, start=1):
                yield Row(f"{file}, row {number}", header, cells)
    except (OSError, pa.ArrowException) as error:
        raise UserError(f"{file} is no Parquet file, or is cut short: {error}") from error
