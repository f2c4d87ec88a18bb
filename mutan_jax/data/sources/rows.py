"""What each layout of a table is read into. No cell of text is ever taken for a number or a null."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

type Header = tuple[str, ...]


class Row(NamedTuple):
    place: str  # The file and the line, for messages.
    header: Header
    cells: Sequence[Any]
    is_json: bool = False  # JSON has lists of its own, so a string is never one.


type Parts = dict[str, Iterator[Row]]  # A file's sheets or keys. A file that is one table has the one part "".


class Table(NamedTuple):
    name: str  # For messages.
    rows: Iterable[Row]
    split: str = ""  # What its name says.
    is_named: bool = False  # Whether the user gave its split, which no column then changes.
    file: Path | None = None
