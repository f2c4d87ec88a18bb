"""Cutting a sentence into words."""

import re
import unicodedata

from mutan_jax.errors import UserError

MAX_CHARACTERS = 10_000

# The authors' table, and the curly forms of its quotes that editors and phones put in.
_PUNCTUATION = str.maketrans("-/", "  ", "?!'\"$:@(),.;\u2018\u2019\u201c\u201d")
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30ff\u3400-\u9fff"  # Thai, Lao, Burmese, Khmer, kana, Han.
_OTHER_MARKS = "\xa1\xab\xbb\xbf\u060c\u061b\u061f\u0964\u2013\u2014\u201e\u3001\u3002\u300c-\u300f"
_PIECE = re.compile(f"[{_UNSPACED}]|[^{_UNSPACED}{_OTHER_MARKS}]+")


def require_short(text: str, what: str = "a cell") -> str:
    if len(text) > MAX_CHARACTERS:
        raise UserError(f"{what} has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}.")
    return text


def tokenize(text: str) -> list[str]:
    """Splits a sentence into words as MUTAN's authors do.

    >>> tokenize("What's the man's T-shirt color?")
    ['whats', 'the', 'mans', 't', 'shirt', 'color']
    """
    return unicodedata.normalize("NFKC", text).lower().translate(_PUNCTUATION).split()


def pieces(word: str) -> list[str]:
    """Takes off the punctuation of other languages, and cuts a script without spaces into its characters.

    >>> pieces("¿qué"), pieces("红色t恤。")
    (['qué'], ['红', '色', 't', '恤'])
    """
    return [word] if word.isascii() else _PIECE.findall(word) or [word]
