"""Matchers that start as a pair of published towers, whose score is a scaled cosine of their embeddings."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped

from mutan_jax.errors import UserError
from mutan_jax.fusion import contract, with_one
from mutan_jax.fusion.scaling import unit_length
from mutan_jax.models.fusion_matcher import FusionMatcher
from mutan_jax.models.matcher import Matcher
from mutan_jax.models.pretrained_encoder import PretrainedEncoder
from mutan_jax.nn.dropout import Keys
from mutan_jax.nn.foreign import dropout_by_example

_GATE_RATE = 30  # Adam moves a weight by about the learning rate a step, and this one has far to go.


class Cosine(nn.Module):
    """Gives two vectors whose dot product is scale * cosine + bias. Those are `constants`, and a gain is learnt."""

    @nn.compact
    def text(self, embedding: Float[Array, "batch k"]) -> Float[Array, "batch k+1"]:
        scale = self.variable("constants", "scale", jnp.ones, ()).value
        bias = self.variable("constants", "bias", jnp.zeros, ()).value
        gain = jnp.exp(self.param("log_gain", nn.initializers.zeros, ()))
        return with_one(unit_length(embedding)) * jnp.append(jnp.full(embedding.shape[-1], gain * scale), bias)

    def image(self, embedding: Float[Array, "batch k"]) -> Float[Array, "batch k+1"]:
        return with_one(unit_length(embedding))


class CosineMatcher(Matcher, kw_only=True):
    """The towers as they were published, on each image's pooled embedding."""

    encoder: PretrainedEncoder

    def setup(self) -> None:
        self.cosine = Cosine()

    @property
    def factored(self) -> bool:
        return True

    def encode_text(self, tokens: Shaped[Array, "batch t"], keys: Keys = None) -> Float[Array, "batch k"]:
        return self.cosine.text(self.encoder.embed(tokens))

    def encode_image(self, features: Float[Array, "batch d"], keys: Keys = None) -> Float[Array, "batch k"]:
        return self.cosine.image(self.pooled(features))

    def scores(self, text: Array, image: Array, keys: Keys = None) -> Float[Array, "captions images"]:
        return contract("k,k->", text[:, None], image)

    @nn.nowrap
    def appearance(self, image: Array) -> Array:
        return image[:, : self.encoder.tower.size]


class ResidualMatcher(FusionMatcher, kw_only=True):
    """The towers' own score, plus a fusion's times a learnt `gate`, which starts at 0."""

    encoder: PretrainedEncoder

    def __post_init__(self) -> None:
        if self.pooling != "features":
            raise UserError("A residual matcher adds to the towers' pooled embeddings, so its pooling is `features`.")
        super().__post_init__()

    def setup(self) -> None:
        self.cosine = Cosine()
        self.gate = _GATE_RATE * self.param("gate", nn.initializers.zeros, ())

    @dropout_by_example
    def encode_text(self, tokens: Shaped[Array, "batch t"], keys: Keys = None) -> Float[Array, "batch k"]:
        embedding = self.encoder.embed(tokens)
        residual = self.text_side(self.encoder.standardized(embedding), keys)
        return jnp.concatenate([self.cosine.text(embedding), self.gate * residual if self.factored else residual], -1)

    @dropout_by_example
    def encode_image(self, features: Float[Array, "batch d"], keys: Keys = None) -> Float[Array, "batch k"]:
        return jnp.concatenate([self.cosine.image(self.pooled(features)), super().encode_image(features, keys)], -1)

    @dropout_by_example
    def scores(self, text: Array, image: Array, keys: Keys = None) -> Float[Array, "captions images"]:
        if self.factored:
            return super().scores(text, image, keys)
        (own_text, text), (own_image, image) = (jnp.split(x, [self.encoder.tower.size + 1], -1) for x in (text, image))
        residual = super().scores(text.astype(self.dtype), image.astype(self.dtype), keys)
        return contract("k,k->", own_text[:, None], own_image) + self.gate * residual

    @nn.nowrap
    def appearance(self, image: Array) -> Array:
        return image[:, : self.encoder.tower.size]
