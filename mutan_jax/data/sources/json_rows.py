"""The rows of a JSON or JSON Lines file: a list, an object keyed by id or of columns, or such under keys."""

import collections
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from mutan_jax.data.names import Name
from mutan_jax.data.sources.columns import ColumnFinder
from mutan_jax.data.sources.headers import grid_rows
from mutan_jax.data.sources.options import Options
from mutan_jax.data.sources.rows import Parts, Row
from mutan_jax.data.split_names import split_called
from mutan_jax.errors import UserError
from mutan_jax.storage.reading import read_text

_START = re.compile(r"[^\s\ufeff]")  # Each of several joined files may have had its mark.


def read(file: Path, finder: ColumnFinder, options: Options) -> Parts:
    text = read_text(file, options.encoding)
    documents = _documents(file, text)
    first, second = next(documents, None), next(documents, None)
    content = first[1] if first and not second else None
    if isinstance(content, list):
        return {"": _rows(content, str(file), finder)}
    if not isinstance(content, dict) or _is_row(content, finder):
        return {"": (_row(place, record) for place, record in _documents(file, text))}
    if _is_table(content, finder):
        return {"": _rows(content, str(file), finder)}
    tables = {key: value for key, value in _with_file_names(content).items() if _holds_rows(value)}
    parts = {key: _rows(value, f"{file}, key {key}", finder) for key, value in tables.items()}
    return parts or {"": iter([_row(f"{file}, line 1", content)])}


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON's own rule, that the last of two keys wins, would lose a row."""
    content = dict(pairs)
    if len(content) < len(pairs):
        [(key, _)] = collections.Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"an object has the key {key!r} twice")
    return content


DECODER = json.JSONDecoder(parse_int=str, parse_float=str, object_pairs_hook=_object)  # Numbers stay as written.


def _documents(file: Path, text: str) -> Iterator[tuple[str, Any]]:
    """Yields each of the values that follow one another, with its place."""
    start, end, line = 0, 0, 1
    while found := _START.search(text, end):
        line += text.count("\n", start, found.start())
        start, place = found.start(), f"{file}, line {line}"
        try:
            content, end = DECODER.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise UserError(f"{place} is not valid JSON, or is cut short: {error}") from error
        yield place, content


def _is_row(content: dict[str, Any], finder: ColumnFinder) -> bool:
    cells = list(content.values())
    images = [cells[place] for place in finder.places("image", tuple(content))]
    has_one_photo = any(isinstance(cell, str) or _is_one_name(cell) for cell in images)
    return has_one_photo and not all(map(_is_one_name, cells))


def _is_one_name(cell: Any) -> bool:
    return isinstance(cell, list) and len(cell) == 1 and isinstance(cell[0], str)


def _is_table(content: dict[str, Any], finder: ColumnFinder) -> bool:
    """Whether an object's keys are those of rows or columns, and not of tables."""
    if finder.is_header(tuple(content)) and not any(map(_holds_rows, content.values())):
        return True
    if all(Name.of(key).suffix for key in content):  # Of captions, unless it only numbers the photos.
        return not all(isinstance(value, str) and value.isdecimal() for value in content.values())
    are_objects = all(isinstance(value, dict) for value in content.values())
    return are_objects and not any(split_called(key) or _holds_rows(value) for key, value in content.items())


def _holds_rows(value: Any) -> bool:
    records = list(value.values()) if isinstance(value, dict) else value
    return isinstance(records, list) and bool(records) and all(isinstance(each, dict) for each in records[:2])


def _rows(content: list[Any] | dict[str, Any], where: str, finder: ColumnFinder) -> Iterator[Row]:
    if isinstance(content, dict) and not finder.is_header(tuple(content)):
        yield from (_row(f"{where}, key {key}", _keyed(key, value, finder)) for key, value in content.items())
    elif isinstance(content, list) and content and all(isinstance(cells, list) for cells in content):
        yield from (row._replace(is_json=True) for row in grid_rows(content, finder, where))
    else:
        records = _transposed(content, where) if isinstance(content, dict) else content
        yield from (_row(f"{where}, entry {number}", record) for number, record in enumerate(records, start=1))


def _row(place: str, record: Any) -> Row:
    if not isinstance(record, dict):
        raise UserError(f"{place}: expected an object with a key for each column, not {record!r:.80}.")
    return Row(place, tuple(record), list(record.values()), is_json=True)


def _keyed(key: str, value: Any, finder: ColumnFinder) -> Any:
    """A key is the row's photo if it names none, or else its id."""
    if not isinstance(value, dict):
        return {"image": key, "text": value}
    if not finder.places("image", tuple(value)):
        return {"image": key} | value
    return value if finder.places("id", tuple(value)) else {"key_id": key} | value


def _transposed(columns: dict[str, Any], where: str) -> Iterable[dict[str, Any]]:
    """pandas writes each column as an object by the rows' index, and other libraries as a list."""
    indexed = {name: dict(enumerate(cells)) if isinstance(cells, list) else cells for name, cells in columns.items()}
    index = next(iter(indexed.values()))
    if not all(isinstance(cells, dict) and cells.keys() == index.keys() for cells in indexed.values()):
        raise UserError(f"{where} has the columns {', '.join(columns)}, and they are not all of one length.")
    return ({name: cells[row] for name, cells in indexed.items()} for row in index)


def _with_file_names(content: dict[str, Any]) -> dict[str, Any]:
    """In COCO's layout, an annotation has the id of an entry of `images`, whose file may have any name."""
    try:
        names = {image["id"]: image["file_name"] for image in content["images"]}
        annotations = [{"image": names.get(each["image_id"])} | each for each in content["annotations"]]
    except KeyError, TypeError:
        return content
    return {key: value for key, value in content.items() if key != "images"} | {"annotations": annotations}
