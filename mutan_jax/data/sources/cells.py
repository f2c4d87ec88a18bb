"""The text in a table's cells, whichever type the file gave it."""

import ast
import math
import re
import sys
import unicodedata
from collections.abc import Iterator
from typing import Any

from mutan_jax.data.sources.rows import parse_json
from mutan_jax.errors import UserError
from mutan_jax.text.tokenizer import require_short

_TEXT_KEYS = ("answer", "caption", "raw", "text")  # Of an answer or a caption that is an object, as in VQA's files.
_LIKELY_SEPARATORS = {"answers": re.compile(r"[|;,\n]"), "captions": re.compile(r"[|\n]")}
# NumPy prints an array without commas, and an item of a list with its type.
_BETWEEN_ITEMS, _BETWEEN_NUMBERS = re.compile(r"""(?<=['"}])\s+(?=['"{])"""), re.compile(r"(?<=[\d.])\s+(?=[-\d])")
_NUMPY_SCALAR = re.compile(r"np\.\w+\(")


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
    if isinstance(cell, dict | list | tuple):
        raise UserError(f"expected text, not {cell!r:.80}.")
    return str(cell).removesuffix(".0")


def texts_of(cell: Any, column: str, separator: str | None) -> Iterator[str]:
    """Yields the answers or captions in a cell: one, a list, a list as JSON or Python prints it, or separated ones."""
    if isinstance(cell, str):
        if cell.startswith("[") and isinstance(printed := _printed_list(cell), list):
            cell = printed
        elif cell.startswith(("['", '["', "[{")):
            raise UserError(f"the list {cell!r:.80} is damaged or cut short.")
        elif separator:
            cell = cell.split(separator)
        elif (name := column.strip().lower()) in _LIKELY_SEPARATORS and (mark := _LIKELY_SEPARATORS[name].search(cell)):
            raise UserError(
                f"{cell!r:.80} may be several {name}, or one. If several, give --separator {mark[0]!r}. "
                f"If one, call the column {name[:-1]!r}."
            )
    for item in cell if isinstance(cell, list | tuple) else (cell,):
        if text := text_of(item):
            yield sys.intern(unicodedata.normalize("NFC", text))  # Millions of answers are a few thousand strings.


def _printed_list(text: str) -> Any:
    try:
        return parse_json(text)
    except ValueError, RecursionError:
        gaps = _BETWEEN_ITEMS if re.search("['\"]", text) else _BETWEEN_NUMBERS
        try:
            return ast.literal_eval(gaps.sub(",", _NUMPY_SCALAR.sub("(", text)))
        except ValueError, TypeError, SyntaxError, MemoryError, RecursionError:
            return None
