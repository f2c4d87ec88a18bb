"""Factorised bilinear and high-order pooling (Yu et al., 2017 and 2018)."""

import einops
import jax.numpy as jnp
from jaxtyping import Array

from mutan_jax.fusion.base import Activation, NormalizedCore
from mutan_jax.fusion.contraction import contract
from mutan_jax.nn.fields import Size


class Mfb(NormalizedCore, kw_only=True):
    """The product of the projections, summed over each `factor` adjacent entries."""

    size: Size = 1200
    factor: Size = 2
    activation: Activation = "relu"

    def input_sizes(self) -> tuple[int, int]:
        return self.size * self.factor, self.size * self.factor

    def core(self, q: Array, v: Array) -> Array:
        q, v = (einops.rearrange(x, "... (o f) -> ... o f", f=self.factor) for x in (q, v))
        return self.normalized(contract("of,of->o", q, v))


class Mfh(Mfb, kw_only=True):
    """`stages` of MFB side by side. Before its sum, each stage's product is multiplied by that of the one before."""

    stages: Size = 2

    @property
    def bilinear(self) -> bool:
        return super().bilinear and self.stages == 1

    def input_sizes(self) -> tuple[int, int]:
        return (self.stages * self.size * self.factor,) * 2

    def core(self, q: Array, v: Array) -> Array:
        product, outputs = jnp.ones((), q.dtype), []
        for stage in jnp.split(q * v, self.stages, axis=-1):
            product = product * stage
            outputs.append(self.normalized(einops.reduce(product, "... (o f) -> ... o", "sum", f=self.factor)))
        return jnp.concatenate(outputs, axis=-1)
