"""The VQA model: global (section 4.1) or with multi-glimpse attention (section 4.2)."""

from typing import NamedTuple

import einops
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from mutan_jax.fusion import Fusion
from mutan_jax.nn.dropout import Keys
from mutan_jax.nn.foreign import WholeModel, dropout_by_example
from mutan_jax.nn.microbatches import map_in_cache
from mutan_jax.nn.precision import at_least_float32


class VqaOutput(NamedTuple):
    logits: Float[Array, "batch answers"]
    attention: Float[Array, "batch glimpses regions"] | None


def attend(
    scores: Float[Array, "batch regions glimpses"],
    regions: Float[Array, "batch regions d"],
    mask: Bool[Array, "batch regions"] | None = None,
    dtype: DTypeLike | None = None,
) -> tuple[Float[Array, "batch glimpses d"], Float[Array, "batch glimpses regions"]]:
    """Returns each glimpse, a sum of the regions weighted by the softmax of its scores, and those weights.

    The sum is computed in `dtype`, by default that of the regions.
    """
    scores = at_least_float32(einops.rearrange(scores, "b n g -> b g n"))
    weights = jax.nn.softmax(scores, axis=-1, where=None if mask is None else mask[:, None])

    def glimpses(regions: Array, weights: Array) -> Array:
        return jnp.einsum("bgn,bnd->bgd", *(x.astype(dtype or regions.dtype) for x in (weights, regions)))

    return map_in_cache(glimpses, jnp.asarray(regions), weights), weights


class VqaModel(WholeModel):
    """Scores the answers to questions about images.

    Attributes:
        encoder: maps `(tokens, keys)` to question vectors.
        fusion: maps `(q, v, keys)` to one score per answer. With attention, `v` is the glimpses, concatenated.
        attention: maps `(q, regions, keys)` to one score per region and glimpse. None gives the global model.
        normalization: applied to the regions, or in the global model to their mean.
        blind: replace the features by a constant, to measure what the questions give away.
        padded: without a `mask`, take the regions that are all zeros for absent.
        answers: an `AnswerEmbeddings`, to which the fusion then gives a vector in place of the scores.
    """

    encoder: nn.Module
    fusion: nn.Module
    attention: nn.Module | None = None
    normalization: nn.Module | None = None
    blind: bool = False
    dtype: DTypeLike = jnp.float32
    padded: bool = False
    answers: nn.Module | None = None

    def __call__(
        self,
        tokens: Int[Array, "batch t"],
        features: Float[Array, "batch *regions d"],
        mask: Bool[Array, "batch *regions"] | None = None,
        keys: Keys = None,
    ) -> VqaOutput:
        """`mask` marks the regions that are present. The global model averages over any regions that it is given."""
        return self.answer(self.encode(tokens, keys), features, mask, keys)

    @dropout_by_example
    def encode(self, tokens: Int[Array, "batch t"], keys: Keys = None) -> Float[Array, "batch h"]:
        return self.encoder(tokens, keys)

    @dropout_by_example
    def answer(
        self,
        q: Float[Array, "batch h"],
        features: Float[Array, "batch *regions d"],
        mask: Bool[Array, "batch *regions"] | None = None,
        keys: Keys = None,
    ) -> VqaOutput:
        """Does all that follows the encoder."""
        regions, _ = einops.pack([jnp.asarray(features)], "b * d")
        if mask is None and self.padded:
            mask = regions.any(axis=-1)
        present = None if mask is None else einops.rearrange(mask, "b ... -> b (...)")
        if present is not None:
            regions = jnp.where(present[..., None], regions, 0)

        if self.attention is None:
            count = regions.shape[1] if present is None else present.sum(axis=1, keepdims=True).clip(1)
            pooled = regions.sum(axis=1, dtype=jnp.float32) / count
            v, weights = self._prepared(pooled).astype(self.dtype), None
        else:
            regions = self._prepared(regions)
            # A projection of ours upcasts the stored float16 values itself, part by part.
            seen = regions if isinstance(self.attention, Fusion) else regions.astype(self.dtype)
            glimpses, weights = attend(self.attention(q[:, None], seen, keys), regions, present, self.dtype)
            v = einops.rearrange(glimpses, "b g d -> b (g d)")
        logits = self.fusion(q, v, keys)
        if self.answers is not None:
            glimpsed = (v[:, None], jnp.ones((len(v), 1, 1))) if weights is None else (regions, weights)
            logits = self.answers(logits, q, *glimpsed, keys)
        return VqaOutput(at_least_float32(logits), weights)

    def _prepared(self, features: Array) -> Array:
        if self.normalization is not None:
            features = self.normalization(features)
        return jnp.ones_like(features) if self.blind else features
