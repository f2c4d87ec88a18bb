"""Words and their ids."""

import collections
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Int

UNKNOWN_WORD = "UNK"  # No real word collides with it: they are all lower-case.

# The authors' table, and the curly forms of its quotes that editors and phones put in.
_PUNCTUATION = str.maketrans("-/", "  ", "?!'\"$:@(),.;\u2018\u2019\u201c\u201d")


def tokenize(text: str) -> list[str]:
    """Splits a question into words as the authors do.

    >>> tokenize("What's the man's T-shirt color?")
    ['whats', 'the', 'mans', 't', 'shirt', 'color']
    """
    return unicodedata.normalize("NFKC", text).lower().translate(_PUNCTUATION).split()


def commonest(items: Iterable[str], min_count: int = 1) -> list[str]:
    """Orders distinct items by falling count, and ties alphabetically so that the input's order never matters."""
    counts = collections.Counter(items)
    return sorted((item for item in counts if counts[item] >= min_count), key=lambda item: (-counts[item], item))


def common_words(questions: Iterable[str], min_count: int) -> list[str]:
    return [UNKNOWN_WORD, *commonest((word for question in questions for word in tokenize(question)), min_count)]


class Vocabulary:
    """The words that a model knows, with ids from 1 (0 pads), and the answers that it can give, with ids from 0."""

    def __init__(self, words: Sequence[str], answers: Sequence[str]) -> None:
        self.words, self.answers = list(words), list(answers)
        self.word_ids = {word: index for index, word in enumerate(words, start=1)}

    def encode(self, questions: Sequence[str], max_words: int) -> Int[np.ndarray, "batch words"]:
        """Returns each question's first `max_words` ids, padded to the longest."""
        unknown = self.word_ids[UNKNOWN_WORD]
        tokens = np.zeros((len(questions), max_words), np.int32)
        for row, question in zip(tokens, questions, strict=True):
            ids = [self.word_ids.get(word, unknown) for word in tokenize(question)[:max_words]]
            row[: len(ids)] = ids
        return np.ascontiguousarray(tokens[:, : tokens.any(axis=0).sum()])
