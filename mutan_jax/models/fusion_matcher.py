"""Retrieval by any fusion: its one output is the score of a caption and an image."""

from typing import Literal, get_args

import einops
import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from mutan_jax.errors import UserError, unknown
from mutan_jax.fusion import Fusion, contract, with_one
from mutan_jax.fusion.scaling import unit_length
from mutan_jax.models.matcher import Matcher
from mutan_jax.nn.dropout import Keys
from mutan_jax.nn.fields import NonNegative
from mutan_jax.nn.foreign import dropout_by_example
from mutan_jax.nn.precision import at_least_float32

Pooling = Literal["features", "projections", "scores"]
POOLINGS = get_args(Pooling)


class FusionMatcher(Matcher, kw_only=True):
    """Joins a text encoder and a fusion with `outputs=1`.

    Attributes:
        pooling: where an image's regions become one. `features` takes their mean, `projections` the maximum of each
            entry after the fusion's projection, and `scores` the score of the region that fits the caption best.
        cosine_scale: unless 0, the embeddings of a `factored` matcher have the length that makes the score this
            many times their cosine.
    """

    encoder: nn.Module
    fusion: Fusion
    pooling: Pooling = "features"
    cosine_scale: NonNegative = 0.0

    @property
    def factored(self) -> bool:
        return self._folds and self.pooling != "scores"

    @property
    def _folds(self) -> bool:
        """Whether the core can join the caption's vector, which needs the size of the image's without an image."""
        return self.fusion.bilinear and self.fusion.input_sizes()[1] > 0

    def __post_init__(self) -> None:
        if self.pooling not in POOLINGS:
            raise unknown("pooling", self.pooling, POOLINGS)
        if not isinstance(self.fusion, Fusion):
            raise UserError("A matcher encodes each side once, so its fusion must be a subclass of Fusion.")
        if self.fusion.outputs != 1:
            raise ValueError(f"A matcher's fusion needs outputs=1, not {self.fusion.outputs}.")
        if self.cosine_scale and not self._folds:
            raise UserError(
                "A cosine needs a bilinear fusion that projects the image. Set cosine_scale to 0, or else "
                "the fusion's core_activation to none and any normalize to false."
            )
        super().__post_init__()

    @dropout_by_example
    def encode_text(self, tokens: Int[Array, "batch t"], keys: Keys = None) -> Float[Array, "batch k"]:
        return self.text_side(self.encoder(tokens, keys), keys)

    def text_side(self, q: Float[Array, "batch *t h"], keys: Keys) -> Float[Array, "batch *t k"]:
        """Does all that follows the encoder and needs no image."""
        q = self.fusion.project_q(q, keys)
        if not self._folds:
            return q
        # The score is affine in the projected image, so its slope and its value at 0 are all there is to know of it.
        # No keys and no rng: the fused vector is never formed, so nothing is dropped from it.
        origin = jnp.zeros_like(
            q, shape=(*q.shape[:-1], self.fusion.input_sizes()[1])
        )  # Varies over devices as `q` does.
        offset, transpose = nn.vjp(
            lambda fusion, v: fusion.join(q, v), self.fusion, origin, vjp_variables=False, rngs=nn.DenyList("dropout")
        )
        _, slope = transpose(jnp.ones_like(offset))
        return self._embedding(jnp.concatenate([slope, offset], axis=-1))

    @dropout_by_example
    def encode_image(self, features: Float[Array, "batch *regions d"], keys: Keys = None) -> Float[Array, "batch ..."]:
        regions, _ = einops.pack([jnp.asarray(features)], "b * d")
        if self.pooling == "features":
            regions = self.pooled(regions)[:, None]
        v = self.fusion.project_v(self.normalized(regions), keys)
        if self.padded:  # A copy of a region that is present changes no maximum.
            present = regions.any(axis=-1, keepdims=True)
            v = jnp.where(present, v, jnp.take_along_axis(v, present.argmax(axis=1, keepdims=True), axis=1))
        if self.pooling != "scores":
            v = v.max(axis=1)
        return self._embedding(with_one(v)) if self._folds else v

    @dropout_by_example
    def scores(self, text: Array, image: Array, keys: Keys = None) -> Float[Array, "captions images"]:
        return self.best_region(text[:, None, None], self.regions_of(image), keys)

    def regions_of(self, image: Float[Array, "#captions images *n k"]) -> Float[Array, "#captions images n k"]:
        return einops.pack([image], "b i * k")[0]

    def best_region(self, text: Float[Array, "... 1 k"], regions: Float[Array, "... n k"], keys: Keys) -> Array:
        by_region = contract("k,k->", text, regions) if self._folds else self.fusion.join(text, regions, keys)[..., 0]
        return at_least_float32(by_region.max(axis=-1))

    def _embedding(self, x: Array) -> Array:
        x = at_least_float32(x)  # bfloat16 has too few values to rank thousands of scores.
        return unit_length(x) * self.cosine_scale**0.5 if self.cosine_scale else x
