"""Retrieval by a fusion of every word with every region."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from mutan_jax.models.encoder import Encoder
from mutan_jax.models.fusion_matcher import FusionMatcher, Pooling
from mutan_jax.nn.dropout import Keys
from mutan_jax.nn.foreign import dropout_by_example


class AlignmentMatcher(FusionMatcher, kw_only=True):
    """The score is the mean, over the words, of each one's score with its best region (Karpathy and Li, 2015).

    A pair costs words times regions, so it suits the reranking of a factored matcher's best few.
    """

    encoder: Encoder
    pooling: Pooling = "scores"

    @property
    def factored(self) -> bool:
        return False

    @dropout_by_example
    def encode_text(self, tokens: Int[Array, "batch t"], keys: Keys = None) -> Float[Array, "batch t k"]:
        """A word's last channel says whether it is present."""
        words = self.text_side(self.encoder.encode_words(tokens, keys), keys)
        return jnp.concatenate([words, (tokens != 0).astype(words.dtype)[..., None]], axis=-1)

    @dropout_by_example
    def scores(self, text: Array, image: Array, keys: Keys = None) -> Float[Array, "captions images"]:
        words, present = text[..., :-1], text[:, None, :, -1] != 0
        by_word = self.best_region(words[:, None, :, None], self.regions_of(image)[:, :, None], keys)
        return by_word.sum(axis=-1, where=present) / present.sum(axis=-1).clip(1)
