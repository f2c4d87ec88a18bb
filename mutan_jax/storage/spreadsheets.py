"""Writing rows in the format that a file's name asks for. Text stays text: no spreadsheet will run it."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from mutan_jax.errors import UserError
from mutan_jax.storage.paths import PathLike, as_path
from mutan_jax.storage.writing import write_atomically

type Rows = Iterable[Sequence[Any]]

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?%?")
_NOT_IN_XML = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_READ_ONLY = ".xls", ".xlsm", ".ods", ".parquet"
_ROWS_OF_A_SHEET = 2**20


def write_table(out: PathLike, header: Sequence[str], rows: Rows, default: str = ".csv") -> None:
    """`default` is the format for a name with no known extension."""
    write_atomically(as_path(out), table_writer(out, default)(header, rows))


def table_writer(out: PathLike, default: str = ".csv") -> Callable[[Sequence[str], Rows], bytes]:
    suffix = as_path(out).suffix.lower()
    if suffix in _READ_ONLY:
        raise UserError(f"Cannot write {out}. End its name in one of {', '.join(_WRITERS)}.")
    return _WRITERS.get(suffix, _WRITERS[default])


def delimited(header: Sequence[str], rows: Rows, delimiter: str = ",") -> bytes:
    """Starts with the byte order mark that Excel needs to see UTF-8."""
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(map(_defused, row) for row in (header, *rows))
    return text.getvalue().encode("utf-8-sig", "backslashreplace")


def markdown_text(text: str) -> str:
    """Returns a text for a cell of a table in Markdown."""
    return re.sub(r"([|*_<`\[\\])", r"\\\1", " ".join(text.split()))


def _flat(value: Any) -> Any:
    return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | tuple | dict) else value


def _defused(value: Any) -> Any:
    is_formula = isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    return f"'{value}" if is_formula else _flat(value)


def _workbook(header: Sequence[str], rows: Rows) -> bytes:
    import openpyxl  # It takes a fifth of a second.

    workbook, content = openpyxl.Workbook(write_only=True), io.BytesIO()
    sheet = workbook.create_sheet()

    def cell(value: Any) -> Any:
        if value is None or isinstance(value, int | float):
            return value
        text = openpyxl.cell.WriteOnlyCell(sheet, _NOT_IN_XML.sub("\ufffd", str(_flat(value))))
        text.data_type = "s"
        return text

    rows = [header, *rows]
    if len(rows) > _ROWS_OF_A_SHEET:
        raise UserError(f"A sheet holds {_ROWS_OF_A_SHEET:,} rows, and these are {len(rows):,}. Write a .csv.")
    for row in rows:
        sheet.append(list(map(cell, row)))
    workbook.save(content)
    return content.getvalue()


def _objects(header: Sequence[str], rows: Rows) -> list[str]:
    return [json.dumps(dict(zip(header, row, strict=True)), default=str) for row in rows]


_WRITERS: dict[str, Callable[[Sequence[str], Rows], bytes]] = {
    ".csv": delimited,
    ".tsv": lambda header, rows: delimited(header, rows, "\t"),
    ".xlsx": _workbook,
    ".json": lambda header, rows: f"[{', '.join(_objects(header, rows))}]\n".encode(),
    ".jsonl": lambda header, rows: "".join(f"{line}\n" for line in _objects(header, rows)).encode(),
}
