"""Cutting a sentence into words."""

import re
import unicodedata

import regex
from icu4py.breakers import WordBreaker

from mutan_jax.errors import UserError

MAX_CHARACTERS = 10_000

# The authors' table, and the curly forms of its quotes that editors and phones put in.
_PUNCTUATION = str.maketrans("-/", "  ", "?!'\"$:@(),.;\u2018\u2019\u201c\u201d")
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30ff\u3400-\u9fff"  # Thai, Lao, Burmese, Khmer, kana, Han.
_OTHER_MARKS = "\xa1\xab\xbb\xbf\u060c\u061b\u061f\u0964\u2013\u2014\u201e\u3001\u3002\u300c-\u300f"
_PIECE = re.compile(f"[{_UNSPACED}]|[^{_UNSPACED}{_OTHER_MARKS}]+")

# A terminal's colours, marks that no one sees, Arabic's stretching line, and the punctuation that stands within a word.
_WITHIN_WORDS = regex.compile(
    r"\x1b\[[\d;]*m|[\p{Default_Ignorable_Code_Point}\0-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\u0640"
    r"\xb4\xb7\u02bc\u2018\u2019\u201c\u201d\uff07\u055a-\u055e\u05f3\u05f4]"
)
# The wide forms of # % & * _ are left, as the authors leave those.
_BETWEEN_WORDS = regex.compile(r"(?V1)[\p{Punctuation}--\p{ASCII}--[\uff03\uff05\uff06\uff0a\uff3f]]")
_WITHOUT_SPACES = regex.compile(r"[\p{Line_Break=Complex_Context}\p{Han}\p{Hiragana}\p{Katakana}]")
_AFTER_FOLDING = {
    "i\u0307": "i",  # Turkish has I for a dotless i and a dotted capital for i, so all four are one letter.
    "\u0131": "i",
    "\u0e4d\u0e32": "\u0e33",  # NFKC takes these Thai and Lao letters apart, and ICU's dictionaries have them whole.
    "\u0ecd\u0eb2": "\u0eb3",
    "\u0eab\u0e99": "\u0edc",
    "\u0eab\u0ea1": "\u0edd",
}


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


def split_words(text: str) -> list[str]:
    """Is `tokenize` for any script, and the same for printable ASCII. ICU's dictionaries cut those that have no spaces.

    >>> split_words("¿Qué?"), split_words("แมวสีดำ"), split_words("这是什么颜色。")
    (['qué'], ['แมว', 'สี', 'ดำ'], ['这', '是', '什么', '颜色'])
    """
    words = _between_spaces(text)
    if text.isascii():
        return words
    return [part for word in words for part in (WordBreaker(word, "und") if _WITHOUT_SPACES.search(word) else [word])]


def has_words(text: str) -> bool:
    return bool(_between_spaces(text))


def _between_spaces(text: str) -> list[str]:
    if text.isascii() and text.isprintable():
        return tokenize(text)
    text = _BETWEEN_WORDS.sub(" ", _WITHIN_WORDS.sub("", text))
    text = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    for spelling, usual in _AFTER_FOLDING.items():
        text = text.replace(spelling, usual)
    return text.translate(_PUNCTUATION).split()


def pieces(word: str) -> list[str]:
    """Takes off the punctuation of other languages, and cuts a script without spaces into its characters.

    >>> pieces("¿qué"), pieces("红色t恤。")
    (['qué'], ['红', '色', 't', '恤'])
    """
    return [word] if word.isascii() else _PIECE.findall(word) or [word]
