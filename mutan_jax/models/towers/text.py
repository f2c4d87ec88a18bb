"""The text transformer, as BERT and its family, CLIP and SigLIP have it."""

from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from mutan_jax.fusion.scaling import unit_length
from mutan_jax.models.towers.block import Block, BlockShape

_MASKED = -1e9  # Finite, so that a row of padding alone stays so.
_FARTHEST_BUCKET = 128


class TextTower(nn.Module):
    """Maps tokens to one embedding per text. A token is the tokenizer's id plus 1, as 0 pads on the right.

    Attributes:
        words: the number of the tokenizer's ids.
        max_tokens: the most that a text may have.
        mask: with `none`, SigLIP's, every text is filled up to `max_tokens` with `pad_id`, and all attend to those.
        pooling: `last` reads the last position that is attended to.
        projection_size: unless 0, a linear map to this size follows the pooling.
        unit_length: scale the embedding to length 1.
        distance_buckets: unless 0, attention has a learnt bias for so many signed distances, as in MPNet.
    """

    block: BlockShape
    depth: int
    words: int
    max_tokens: int
    mask: Literal["none", "padding", "causal"] = "padding"
    pooling: Literal["first", "last", "mean"] = "mean"
    pad_id: int = 0
    projection_size: int = 0
    unit_length: bool = False
    distance_buckets: int = 0
    dtype: DTypeLike = jnp.float32

    @property
    def size(self) -> int:
        return self.projection_size or self.block.width

    @nn.compact
    def __call__(self, tokens: Int[Array, "b t"], pooled: bool = True) -> Float[Array, "b *t size"]:
        """Unless `pooled`, returns a vector for each token."""
        x, present = self._embedded(jnp.asarray(tokens))
        bias = self._attention_bias(present)
        *blocks, last = (Block(self.block, self.dtype, name=f"block{index}") for index in range(self.depth))
        for block in blocks:
            x = block(x, bias)
        reads_one = pooled and self.pooling != "mean"
        if reads_one:
            places = (present.sum(axis=1).clip(1) - 1) * (self.pooling == "last")
            x = last(x, None if bias is None else _rows(bias, places), lambda x: _rows(x, places))
        else:
            x = last(x, bias)
        if self.block.pre_norm:
            x = self.block.norm("output_norm")(x)
        if not pooled:
            x = x[:, : tokens.shape[1]]
        elif reads_one:
            x = x[:, 0]
        else:
            x = x.sum(axis=1, where=present[..., None]) / present.sum(axis=1, keepdims=True).clip(1)
        if self.projection_size:
            x = nn.Dense(self.projection_size, name="projection")(x)
        return unit_length(x) if self.unit_length else x

    def _embedded(self, tokens: Array) -> tuple[Float[Array, "b t w"], Bool[Array, "b t"]]:
        init, width = nn.initializers.normal(0.02), self.block.width
        if self.mask == "none":
            tokens = jnp.pad(tokens, [(0, 0), (0, self.max_tokens - tokens.shape[1])])
            tokens = jnp.where(tokens == 0, self.pad_id + 1, tokens)
        x = jnp.take(self.param("embedding", init, (self.words, width)), tokens - 1, axis=0, mode="clip")
        x += self.param("positions", init, (self.max_tokens, width))[: tokens.shape[1]]
        return x if self.block.pre_norm else self.block.norm("input_norm")(x), tokens != 0

    def _attention_bias(self, present: Bool[Array, "b t"]) -> Float[Array, "b #h #t s"] | None:
        if self.mask == "none":
            return None
        length, visible = present.shape[1], present[:, None, None]
        if self.mask == "causal":
            visible &= np.tri(length, dtype=bool)
        bias = jnp.where(visible, 0.0, _MASKED)
        if not self.distance_buckets:
            return bias
        table = self.param("distances", nn.initializers.zeros, (self.block.heads, self.distance_buckets))
        return bias + table[:, _buckets(length, self.distance_buckets)]


def _rows(x: Float[Array, "b ... #t k"], places: Int[Array, "b"]) -> Float[Array, "b ... 1 k"]:
    return jnp.take_along_axis(x, jnp.expand_dims(places, range(1, x.ndim)), axis=-2, mode="clip")


def _buckets(length: int, count: int) -> Int[np.ndarray, "t s"]:
    """T5's: half are for the keys that follow a query. Near distances have one each, and far ones share."""
    ahead, exact = np.arange(length) - np.arange(length)[:, None], count // 4
    distances = np.abs(ahead)
    shared = exact + exact * np.log2(distances.clip(exact) / exact) / np.log2(_FARTHEST_BUCKET / exact)
    return np.where(distances < exact, distances, shared.astype(int).clip(max=2 * exact - 1)) + 2 * exact * (ahead > 0)
