"""The vision transformer (Dosovitskiy et al., 2021), as ViT, DINOv2, CLIP and SigLIP have it."""

from typing import Literal

import einops
import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from mutan_jax.fusion.scaling import unit_length
from mutan_jax.models.towers.block import Attention, Block, BlockShape, Mlp


class ImageTower(nn.Module):
    """Maps normalised pixels to the `grid` of patches and the `pooled` embedding.

    With an attention head there is also `aligned`: the embedding that the head gives for each patch alone, at length 1
    and averaged over 2 x 2 patches. Unlike the grid, it can be compared with texts (as in Zhou et al., 2022).

    Attributes:
        pooling: `class` reads a learnt first position. `attention`, SigLIP's, lets a learnt probe attend to the grid.
        projection_size: unless 0, a linear map to this size follows the pooling.
        tanh: it ends in a tanh, as ViT's pooler does.
        input_norm: as in CLIP, the first block's input is normalised, and the grid that leaves the last is not.
    """

    block: BlockShape
    depth: int
    patch_size: int
    pooling: Literal["class", "attention"] = "class"
    projection_size: int = 0
    tanh: bool = False
    input_norm: bool = False

    @nn.compact
    def __call__(self, pixels: Float[Array, "b size size 3"]) -> dict[str, Float[Array, "b ..."]]:
        side = pixels.shape[1] // self.patch_size
        x = self._embedded(pixels[:, : side * self.patch_size, : side * self.patch_size])
        for index in range(self.depth):
            x = Block(self.block, name=f"block{index}")(x)
        normed = self.block.norm("output_norm")(x)
        patches = (x if self.input_norm else normed)[:, -(side**2) :]
        grid = einops.rearrange(patches, "b (r c) w -> b r c w", r=side)
        if self.pooling == "attention":
            return {"grid": grid} | self._probed(grid)
        pooled = (
            nn.Dense(self.projection_size, name="projection")(normed[:, 0]) if self.projection_size else normed[:, 0]
        )
        return {"grid": grid, "pooled": jnp.tanh(pooled) if self.tanh else pooled}

    def _embedded(self, pixels: Array) -> Array:
        patches = einops.rearrange(
            pixels, "b (r y) (c x) rgb -> b (r c) (y x rgb)", y=self.patch_size, x=self.patch_size
        )
        x = nn.Dense(self.block.width, name="patches")(patches)
        x += self.param("positions", nn.initializers.normal(0.02), x.shape[1:])
        if self.pooling == "class":
            x = jnp.concatenate([self._learnt_position("class", len(x)), x], axis=1)
        return self.block.norm("input_norm")(x) if self.input_norm else x

    def _probed(self, grid: Float[Array, "b rows columns w"]) -> dict[str, Array]:
        attend, mlp = Attention(self.block, name="head_attention"), Mlp(self.block, name="head_mlp")
        norm, probe = self.block.norm("head_norm"), self._learnt_position("probe", len(grid))

        def embedding(x: Array) -> Array:
            return x + mlp(norm(x))

        pooled = embedding(attend(probe, einops.rearrange(grid, "b r c w -> b (r c) w"))[:, 0])
        alone = unit_length(embedding(attend.to_itself(grid)))
        padding = [(0, size % 2) for size in grid.shape[1:3]]
        return {"pooled": pooled, "aligned": nn.avg_pool(alone, (2, 2), (2, 2), padding, count_include_pad=False)}

    def _learnt_position(self, name: str, batch: int) -> Array:
        vector = self.param(name, nn.initializers.normal(0.02), (self.block.width,))
        return einops.repeat(vector, "w -> b 1 w", b=batch)
