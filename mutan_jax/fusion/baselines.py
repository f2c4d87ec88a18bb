"""Fusions in which the question and the image never multiply."""

import jax.numpy as jnp
from jaxtyping import Array

from mutan_jax.fusion.base import Activation, AffineCore
from mutan_jax.nn.dropout import Keys
from mutan_jax.nn.fields import Size


class Concat(AffineCore, kw_only=True):
    """One linear layer over both inputs as they are. As attention it looks at the same place for every question."""

    def input_sizes(self) -> tuple[int, int]:
        return 0, 0

    def core(self, q: Array, v: Array) -> Array:
        return jnp.concatenate([_beside(q, v), _beside(v, q)], axis=-1)

    def scores(self, q: Array, v: Array, keys: Keys) -> Array:
        """The inputs have had their dropout. Each meets its own rows of the layer, so neither is repeated."""
        if self.outputs is None:
            return self.activated(self.core(q, v))
        kernel, bias = self.output_layer(q.shape[-1] + v.shape[-1])
        return self.activated(q) @ kernel[: q.shape[-1]] + self.activated(v) @ kernel[q.shape[-1] :] + bias


class LinearSum(AffineCore, kw_only=True):
    """The sum of the two projections."""

    size: Size = 1200
    activation: Activation = "relu"

    def input_sizes(self) -> tuple[int, int]:
        return self.size, self.size

    def core(self, q: Array, v: Array) -> Array:
        return q + v


class QuestionOnly(AffineCore, kw_only=True):
    """Ignores the image, to measure what the questions give away."""

    size: Size = 1200

    def input_sizes(self) -> tuple[int, int]:
        return self.size, 0

    def core(self, q: Array, v: Array) -> Array:
        return _beside(q, v)


class ImageOnly(AffineCore, kw_only=True):
    """Ignores the question."""

    size: Size = 1200

    def input_sizes(self) -> tuple[int, int]:
        return 0, self.size

    def core(self, q: Array, v: Array) -> Array:
        return _beside(v, q)


def _beside(x: Array, other: Array) -> Array:
    return jnp.broadcast_to(x, (*jnp.broadcast_shapes(x.shape[:-1], other.shape[:-1]), x.shape[-1]))
