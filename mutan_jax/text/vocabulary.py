"""Words and their ids."""

import collections
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
from jaxtyping import Int

from mutan_jax.text.tokenizer import pieces, split_words, tokenize

UNKNOWN_WORD = "UNK"  # No real word collides with it: they are all lower-case.
_MOST_CUT, _MOST_WORDS = 0.05, 512

# Runs that began before format 4 cut scripts without spaces into `characters`, as do those that start from them.
type Splitter = Literal["icu", "characters"]


def commonest(items: Iterable[str], min_count: int = 1) -> list[str]:
    """Orders distinct items by falling count, and ties alphabetically so that the input's order never matters."""
    counts = collections.Counter(items)
    return sorted((item for item in counts if counts[item] >= min_count), key=lambda item: (-counts[item], item))


def common_words(sentences: Iterable[str], min_count: int, splitter: Splitter = "icu") -> list[str]:
    words = itertools.chain.from_iterable(map(Vocabulary([], splitter=splitter).words_of, sentences))
    return [UNKNOWN_WORD, *commonest(words, min_count)]


def fitting_max_words(lengths: Sequence[int], usual: int) -> int:
    """Returns the `usual` limit, unless that would cut much of a data set. Then only its longest few are cut."""
    if np.mean(np.greater(lengths, usual)) <= _MOST_CUT:
        return usual
    return max(usual, min(_MOST_WORDS, math.ceil(np.percentile(lengths, 99))))


class Vocabulary:
    """The words that a model knows, with ids from 1 (0 pads), and the answers that it can give, with ids from 0."""

    def __init__(self, words: Sequence[str], answers: Sequence[str] = (), splitter: Splitter = "icu") -> None:
        self.words, self.answers, self.splitter = list(words), list(answers), splitter
        self.word_ids = {word: index for index, word in enumerate(words, start=1)}

    def words_of(self, sentence: str) -> list[str]:
        if self.splitter == "icu":
            return split_words(sentence)
        # A word that the model knows stays whole.
        return [piece for word in tokenize(sentence) for piece in ([word] if word in self.word_ids else pieces(word))]

    def encode(self, sentences: Sequence[str], max_words: int) -> Int[np.ndarray, "batch words"]:
        """Returns each sentence's first `max_words` ids, padded to the longest."""
        unknown = self.word_ids[UNKNOWN_WORD]
        tokens = np.zeros((len(sentences), max_words), np.int32)
        for row, sentence in zip(tokens, sentences, strict=True):
            ids = [self.word_ids.get(word, unknown) for word in self.words_of(sentence)[:max_words]]
            row[: len(ids)] = ids
        return np.ascontiguousarray(tokens[:, : tokens.any(axis=0).sum()])
