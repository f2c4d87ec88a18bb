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

from mutan_jax.errors import UserError
from mutan_jax.files import read_text

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
_MOST_TITLE_LINES = 50
_MISSING_BAR = re.compile(r"^(\d+\.jpg\| \d) (?=[^|\n]*$)", re.MULTILINE)  # As in one row of Kaggle's Flickr30k.

Header = tuple[str, ...]


class Row(NamedTuple):
    place: str  # The file and the line, for messages.
    header: Header
    cells: Sequence[Any]


class Layout(NamedTuple):
    """What the caller knows of a header in a delimited file."""

    is_header: Callable[[Header], bool]
    ends_in_prose: Callable[[Header], bool]  # Then an unquoted delimiter belongs to the last cell.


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
    lines = [line.removesuffix("\n") + "\n" for line in io.StringIO(_MISSING_BAR.sub(r"\1|", text))]
    if not text.strip():
        return
    start, delimiter, header = _find_header(file, lines, layout, delimiter)
    named = max(index for index, name in enumerate(header, start=1) if name)
    reader, first = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True), start + 1
    try:
        for cells in reader:
            own = lines[first : start + 1 + reader.line_num]
            if len(own) > 1 or (cells and cells[-1].endswith("\n")):  # A quote left open swallows the rows after it.
                next(csv.reader(own, delimiter=delimiter, skipinitialspace=True, strict=True))
            if len(cells) > len(header) and layout.ends_in_prose(header) and any(map(str.strip, cells[named:])):
                cells = next(csv.reader(own, delimiter=delimiter))
                cells[named - 1 :] = [delimiter.join(cells[named - 1 :])]
            cells = [cell.strip() for cell in cells]
            if any(cells) and tuple(cells) != header:
                if len(cells) < named or any(cells[len(header) :]):
                    advice = "must be in quotes inside a cell" if len(cells) > named else "seems to be missing"
                    raise csv.Error(f"expected {named} cells, not {own[0].strip()!r:.80}. A {delimiter!r} {advice}")
                yield Row(f"{file}, line {first + 1}", header[:named], cells[:named])
            first += len(own)
    except csv.Error as error:
        raise UserError(f"{file}, line {first + 1}: {error}.") from error


def _find_header(file: Path, lines: list[str], layout: Layout, delimiter: str | None) -> tuple[int, str, Header]:
    """Where no line is a header, returns the first of the widest, so that the caller can say what it lacks."""
    candidates = []
    for number, line in enumerate(lines[:_MOST_TITLE_LINES]):
        try:
            mark = delimiter or csv.Sniffer().sniff(line[:2000], ",;\t|").delimiter
            header = tuple(name.strip() for name in next(csv.reader([line], delimiter=mark, skipinitialspace=True)))
        except csv.Error:
            continue
        if layout.is_header(header):
            return number, mark, header
        if any(header):
            candidates.append((number, mark, header))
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
