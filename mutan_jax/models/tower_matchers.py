"""Matchers that start as a pair of published towers, whose score is a scaled cosine of their embeddings."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped

from mutan_jax.errors import UserError
from mutan_jax.fusion import contract, with_one
from mutan_jax.fusion.scaling import unit_length
from mutan_jax.models.fusion_matcher import FusionMatcher
from mutan_jax.models.hubness import Hubness
from mutan_jax.models.matcher import Matcher
from mutan_jax.models.pretrained_encoder import PretrainedEncoder
from mutan_jax.nn.dropout import Keys, dropout_is_on
from mutan_jax.nn.fields import Count, Positive
from mutan_jax.nn.foreign import dropout_by_example

_GATE_RATE = 30  # Adam moves a weight by about the learning rate a step, and this one has far to go.
_SHARE_OF_HUBNESS = 0.55  # Chosen on the dev split of Flickr8k.


class Cosine(nn.Module):
    """Gives two vectors whose dot product is scale * cosine + bias. Those are `constants`, and a gain is learnt.

    With a bank, each side's hubness is taken off the cosine. Training leaves that out, as its pairs are in the bank.
    """

    bank_captions: int = 0
    bank_images: int = 0

    def setup(self) -> None:
        self.scale = self.variable("constants", "scale", jnp.ones, ())
        self.bias = self.variable("constants", "bias", jnp.zeros, ())
        self.log_gain = self.param("log_gain", nn.initializers.zeros, ())
        self.among_captions, self.among_images = Hubness(self.bank_captions), Hubness(self.bank_images)

    def text(self, embedding: Float[Array, "batch k"], keys: Keys) -> Float[Array, "batch k+2"]:
        unit, scale = unit_length(embedding), jnp.exp(self.log_gain) * self.scale.value
        offset = self._offset(self.among_images, unit, keys) + self.bias.value / scale
        return scale * with_one(jnp.concatenate([unit, offset], axis=-1))

    def image(self, embedding: Float[Array, "batch k"], keys: Keys) -> Float[Array, "batch k+2"]:
        unit = unit_length(embedding)
        return jnp.concatenate([with_one(unit), self._offset(self.among_captions, unit, keys)], axis=-1)

    def _offset(self, hubness: Hubness, unit: Float[Array, "batch k"], keys: Keys) -> Float[Array, "batch 1"]:
        if not hubness.count or dropout_is_on(self, keys):
            return jnp.zeros_like(unit[:, :1])
        return -_SHARE_OF_HUBNESS * hubness(unit)


class CosineMatcher(Matcher, kw_only=True):
    """The towers as they were published, on each image's pooled embedding."""

    encoder: PretrainedEncoder

    def setup(self) -> None:
        self.cosine = Cosine()

    @property
    def factored(self) -> bool:
        return True

    def encode_text(self, tokens: Shaped[Array, "batch t"], keys: Keys = None) -> Float[Array, "batch k"]:
        return self.cosine.text(self.encoder.embed(tokens), keys)

    def encode_image(self, features: Float[Array, "batch d"], keys: Keys = None) -> Float[Array, "batch k"]:
        return self.cosine.image(self.pooled(features), keys)

    def scores(self, text: Array, image: Array, keys: Keys = None) -> Float[Array, "captions images"]:
        return contract("k,k->", text[:, None], image)

    @nn.nowrap
    def appearance(self, image: Array) -> Array:
        return image[:, : self.encoder.tower.size]


class ResidualMatcher(FusionMatcher, kw_only=True):
    """The towers' own score, plus a fusion's times a learnt `gate`, which starts at 0.

    Attributes:
        bank_captions: how many training captions to keep, to find and mark down the photos that fit too many.
        bank_images: the same for photos, and the captions that fit too many.
        towers_share: scales their score in training. Below 1, the fusion learns from all pairs, and not only from the
            few that the towers get wrong.
        fusion_share: scales its score outside training, which draws the model back towards the towers.
    """

    encoder: PretrainedEncoder
    bank_captions: Count = 0
    bank_images: Count = 0
    towers_share: Positive = 1.0
    fusion_share: Positive = 1.0

    def __post_init__(self) -> None:
        if self.pooling != "features":
            raise UserError("A residual matcher adds to the towers' pooled embeddings, so its pooling is `features`.")
        super().__post_init__()

    def setup(self) -> None:
        self.cosine = Cosine(self.bank_captions, self.bank_images)
        self.gate = _GATE_RATE * self.param("gate", nn.initializers.zeros, ())

    @dropout_by_example
    def encode_text(self, tokens: Shaped[Array, "batch t"], keys: Keys = None) -> Float[Array, "batch k"]:
        embedding = self.encoder.embed(tokens)
        own = self.cosine.text(embedding, keys) * (self.towers_share if dropout_is_on(self, keys) else 1)
        residual = self.text_side(self.encoder.standardized(embedding), keys)
        return jnp.concatenate([own, self._gated(residual, keys) if self.factored else residual], -1)

    @dropout_by_example
    def encode_image(self, features: Float[Array, "batch d"], keys: Keys = None) -> Float[Array, "batch k"]:
        own = self.cosine.image(self.pooled(features), keys)
        return jnp.concatenate([own, super().encode_image(features, keys)], -1)

    @dropout_by_example
    def scores(self, text: Array, image: Array, keys: Keys = None) -> Float[Array, "captions images"]:
        if self.factored:
            return super().scores(text, image, keys)
        (own_text, text), (own_image, image) = (jnp.split(x, [self.encoder.tower.size + 2], -1) for x in (text, image))
        residual = super().scores(text.astype(self.dtype), image.astype(self.dtype), keys)
        return contract("k,k->", own_text[:, None], own_image) + self._gated(residual, keys)

    def _gated(self, residual: Array, keys: Keys) -> Array:
        return residual * self.gate * (1 if dropout_is_on(self, keys) else self.fusion_share)

    @nn.nowrap
    def appearance(self, image: Array) -> Array:
        return image[:, : self.encoder.tower.size]
