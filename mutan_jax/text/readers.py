"""From sentences to what a model's encoder takes: word ids, a tower's tokens, or a frozen tower's embeddings."""

import bisect
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float
from tqdm import tqdm

from mutan_jax.errors import UserError
from mutan_jax.storage.cache import Part, cached_encodings, user_cache
from mutan_jax.text.tokenizer import has_words, require_short
from mutan_jax.text.tower import ROLE, PretrainedText
from mutan_jax.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)


class Reading(NamedTuple):
    """What a model makes of a sentence."""

    unknown_words: list[str]
    dropped_words: list[str]  # Past the most that it reads.
    known: bool = True  # Whether any of its words is.


class Reader:
    """`max_tokens` is the width of the ids that an export takes."""

    max_tokens: int

    def read(self, sentences: Sequence[str]) -> np.ndarray:
        """Returns a row for each sentence."""
        raise NotImplementedError

    def queries(self, sentences: Sequence[str]) -> np.ndarray:
        """Is `read` for sentences that a user has typed, which are checked and never cached."""
        raise NotImplementedError

    def reading(self, sentence: str) -> Reading:
        """Refuses a sentence that is too long or has no words."""
        raise NotImplementedError

    def example(self) -> np.ndarray:
        return np.ones((1, 1), np.int32)

    def from_ids(self) -> Callable[[Array], Array]:
        """Returns the part of `read` that follows the tokenizer."""
        return lambda tokens: tokens


class WordReader(Reader):
    def __init__(self, vocabulary: Vocabulary, max_words: int) -> None:
        self._vocabulary, self.max_tokens = vocabulary, max_words

    def read(self, sentences: Sequence[str]) -> np.ndarray:
        return self._vocabulary.encode(sentences, self.max_tokens)

    def queries(self, sentences: Sequence[str]) -> np.ndarray:
        """Is always as wide, so that it is compiled for once."""
        tokens = self.read(list(map(_with_words, sentences)))
        return np.pad(tokens, [(0, 0), (0, self.max_tokens - tokens.shape[1])])

    def reading(self, sentence: str) -> Reading:
        words = self._vocabulary.words_of(_with_words(sentence))
        kept, dropped = words[: self.max_tokens], words[self.max_tokens :]
        unknown = [word for word in kept if word not in self._vocabulary.word_ids]
        return Reading(unknown, dropped, len(unknown) < len(kept))


class TokenReader(Reader):
    """Is for a tower that runs inside the model."""

    def __init__(self, tower: PretrainedText) -> None:
        self._tower, self.max_tokens = tower, tower.module.max_tokens

    def read(self, sentences: Sequence[str]) -> np.ndarray:
        return self._tower.tokens(sentences)

    def queries(self, sentences: Sequence[str]) -> np.ndarray:
        return self._tower.padded(self._tower.tokens(list(map(_with_words, sentences))))

    def reading(self, sentence: str) -> Reading:
        words = _with_words(sentence).split()

        def is_cut(count: int) -> bool:
            return self._tower.tokens([" ".join(words[:count])], cut=False).shape[1] > self.max_tokens

        return Reading(
            [], words[bisect.bisect(range(1, len(words)), False, key=is_cut) :] if is_cut(len(words)) else []
        )


class EmbeddingReader(TokenReader):
    """A frozen tower is to text what a backbone is to photos. Each distinct text is encoded once, into a cache."""

    def read(self, sentences: Sequence[str]) -> Float[np.ndarray, "sentences size"]:
        tokens, places = np.unique(super().read(sentences), axis=0, return_inverse=True)
        origin = self._tower.origin

        def encode(items: np.ndarray) -> Iterator[Part]:
            logger.info("Encoding %s texts with %s, once", f"{len(items):,}", origin[ROLE])
            with tqdm(desc="encode", total=len(items), unit=" texts", leave=False, delay=2, disable=None) as bar:
                for rows, embeddings in self._tower.embed(tokens[items]):
                    yield items[rows], embeddings
                    bar.update(len(rows))

        file = user_cache() / "texts" / f"{origin['weights']:.16}-{origin['settings']}.safetensors"
        stamps = [row.tobytes().rstrip(b"\0").hex() for row in tokens]
        return cached_encodings(file, stamps, encode, keep_others=True)[1][places]

    def queries(self, sentences: Sequence[str]) -> Float[np.ndarray, "sentences size"]:
        return self.uncached(list(map(_with_words, sentences)))

    def uncached(self, texts: Sequence[str]) -> Float[np.ndarray, "texts size"]:
        embeddings = self.example().repeat(len(texts), axis=0)
        for rows, part in self._tower.embed(self._tower.tokens(texts)):
            embeddings[rows] = part
        return embeddings

    def example(self) -> np.ndarray:
        return np.zeros((1, self._tower.module.size), np.float16)

    def from_ids(self) -> Callable[[Array], Array]:
        return lambda tokens: self._tower.apply(jax.tree.map(jax.numpy.asarray, self._tower.params), tokens)


def _with_words(sentence: str) -> str:
    if not has_words(require_short(sentence, "The sentence")):
        raise UserError(f"The sentence {sentence!r} has no words.")
    return sentence
