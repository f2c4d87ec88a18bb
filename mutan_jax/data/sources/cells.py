"""The text in a table's cells, whichever type the file gave it."""

import ast
import functools
import math
import re
import sys
import unicodedata
from typing import Any

from mutan_jax.data.sources.json_rows import DECODER
from mutan_jax.errors import UserError
from mutan_jax.text.tokenizer import require_short

_MOST_REMEMBERED = 100_000  # Cells, as answers repeat.
_TEXT_KEYS = ("answer", "caption", "raw", "text")  # Of an answer or a caption that is an object, as in VQA's files.
_LIKELY_SEPARATORS = {"answers": re.compile(r"[|;,\n]"), "captions": re.compile(r"[|\n]")}
_LIST_OF_TEXT = re.compile(r"""['"{]|np\.|^\[\s*\]$""")
# NumPy prints an array without commas, and an item of a list with its type.
_BETWEEN_ITEMS, _BETWEEN_NUMBERS = re.compile(r"""(?<=['"}])\s+(?=['"{])"""), re.compile(r"(?<=[\d.])\s+(?=[-\d])")
_NUMPY_SCALAR = re.compile(r"np\.\w+\(")


class Bracketed(str):
    """A cell such as `[1991, 1998]`: a list if its whole column is of lists, and otherwise one answer."""

    def items(self) -> tuple[str, ...]:
        return tuple(filter(None, _items(printed_list(self) or [])))


def text_of(cell: Any) -> str:
    """Only a file's own null is empty: `None`, `NA` and `null` are words."""
    if isinstance(cell, str):
        return require_short(cell.strip())
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, dict) and (keys := [key for key in _TEXT_KEYS if key in cell]):
        return text_of(cell[keys[0]])
    if isinstance(cell, bytes):
        return text_of(cell.decode())
    if isinstance(cell, ValueError):
        raise UserError(f"a formula gives the error {cell}.")
    if isinstance(cell, dict | list | tuple):
        raise UserError(f"expected text, not {cell!r:.80}.")
    return str(cell).removesuffix(".0")


class Lists:
    """Reads the cells that may hold several texts, and notes what `Bracketed` ones need to know of the others."""

    def __init__(self, separator: str | None) -> None:
        self._separator = separator
        self.are_all_lists = True
        self.listlike = ""  # A string of JSON that may have been meant as a list.
        self._of_string = functools.lru_cache(_MOST_REMEMBERED)(self._parsed)

    def texts(self, cell: Any, column: str, is_json: bool) -> list[str]:
        """Takes one text, a list, a list as JSON or Python prints it, or separated texts. Blanks keep their places."""
        if isinstance(cell, str):
            return self._of_string(cell, column, is_json)
        self.are_all_lists &= cell is None or isinstance(cell, list | tuple)
        return _items(cell if isinstance(cell, list | tuple) else [cell])

    def _parsed(self, cell: str, column: str, is_json: bool) -> list[str]:
        if cell.startswith("[") and (items := printed_list(cell)) is not None:
            if is_json:
                self.listlike = self.listlike or cell
                return _items([cell])
            return _items(items) if _LIST_OF_TEXT.search(cell) else [Bracketed(text_of(cell))]
        if cell.startswith(("['", '["', "[{")) and not is_json:
            raise UserError(f"the list {cell!r:.80} is damaged or cut short.")
        self.are_all_lists &= not cell
        if self._separator:
            return _items(cell.split(self._separator))
        if (name := column.strip().lower()) in _LIKELY_SEPARATORS and (mark := _LIKELY_SEPARATORS[name].search(cell)):
            raise UserError(
                f"{cell!r:.80} may be several {name}, or one. If several, give --separator {mark[0]!r}. "
                f"If one, call the column {name[:-1]!r}."
            )
        return _items([cell])

    def choices(self, cell: Any) -> list[str]:
        """A cell that holds all of a question's choices is never one text."""
        if isinstance(cell, str) and cell.startswith(("[", "{")):
            cell = _printed(cell) or cell.strip("[]{}")
        if isinstance(cell, dict):  # By their letters, or as the hub's `text` and `label`.
            cell = cell.get("text") or [cell[letter] for letter in sorted(cell)]
        if isinstance(cell, str) and self._separator:
            cell = cell.split(self._separator)
        return _items(cell if isinstance(cell, list | tuple) else [cell])

    def settled(self, texts: tuple[str, ...]) -> tuple[str, ...]:
        """Once all cells are read, makes each `Bracketed` one its items or its text."""
        if Bracketed not in map(type, texts):
            return texts
        opened = (text.items() if self.are_all_lists and isinstance(text, Bracketed) else [str(text)] for text in texts)
        return tuple(item for items in opened for item in items)


def printed_list(text: str) -> list[Any] | None:
    items = _printed(text)
    return items if isinstance(items, list) else None


def _items(cells: Any) -> list[str]:
    # Millions of answers are a few thousand strings.
    return [sys.intern(unicodedata.normalize("NFC", text_of(cell))) for cell in cells]


def _printed(text: str) -> Any:
    try:
        return DECODER.decode(text)
    except ValueError, RecursionError:
        gaps = _BETWEEN_ITEMS if re.search("['\"]", text) else _BETWEEN_NUMBERS
        try:
            return ast.literal_eval(gaps.sub(",", _NUMPY_SCALAR.sub("(", text)))
        except ValueError, TypeError, SyntaxError, MemoryError, RecursionError:
            return None
