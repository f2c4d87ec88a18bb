"""Attention by place: "on the left", or "under the table"."""

import math

import einops
import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from mutan_jax.errors import UserError
from mutan_jax.fusion.base import Projection
from mutan_jax.nn.dropout import Dropout, Keys
from mutan_jax.nn.fields import Count, Rate, Size


class SpatialAttention(nn.Module, kw_only=True):
    """The question gives each place of a grid a score, and a kernel to convolve with where the regions match it.

    No weight meets a region's channels, so it cannot learn a few hundred photos by heart.

    Attributes:
        outputs: the number of glimpses.
        radius: of the kernel, in regions. Unless it is 0, the question and the regions must be in one embedding space.
    """

    outputs: int = 1
    size: Size = 256
    radius: Count = 2
    dropout: Rate = 0.25
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, q: Float[Array, "batch 1 k"], regions: Float[Array, "batch regions k"], keys: Keys = None
    ) -> Float[Array, "batch regions glimpses"]:
        hidden = Projection(self.size, "tanh", self.dropout, self.dtype, name="q")(q[:, 0], keys)

        def of_question(name: str, count: int) -> Float[Array, "batch count glimpses"]:
            dense = nn.Dense(count * self.outputs, kernel_init=nn.initializers.normal(0.01), name=name)
            values = dense(Dropout(self.dropout, name=f"{name}_dropout")(hidden, keys))
            return einops.rearrange(values, "b (n g) -> b n g", n=count) / 3  # Slower than the fusion learns.

        scores = of_question("places", regions.shape[1])
        if not self.radius:
            return scores
        if q.shape[-1] != regions.shape[-1] or math.isqrt(regions.shape[1]) ** 2 != regions.shape[1]:
            raise UserError("Spatial attention with a radius needs a pretrained encoder and features.aligned.")
        matches = jnp.einsum("bk,bnk->bn", q[:, 0], regions) / (2 * math.sqrt(q.shape[-1]))
        windows = _windows(matches, self.radius)
        return scores + jnp.einsum("bnw,bwg->bng", windows, of_question("kernels", windows.shape[-1]))


def _windows(x: Float[Array, "batch regions"], radius: int) -> Float[Array, "batch regions window"]:
    """Returns each region's neighbourhood on a square grid, with zeros past the edge."""
    side, offsets = math.isqrt(x.shape[1]), range(2 * radius + 1)
    padded = jnp.pad(x.reshape(-1, side, side), [(0, 0), (radius, radius), (radius, radius)])
    shifted = [padded[:, row : row + side, column : column + side] for row in offsets for column in offsets]
    return einops.rearrange(shifted, "w b r c -> b (r c) w")
