"""ResNet (He et al., 2016) for inference: each batch normalisation is folded into the convolution before it."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

STRIDE = 32


def _conv(x: Array, channels: int, size: int, stride: int, name: str) -> Array:
    if size == 1:  # As a product, it is twice as fast on a CPU.
        return nn.Conv(channels, (1, 1), conv_general_dilated=lambda x, kernel, *_, **__: x @ kernel[0, 0], name=name)(
            x[:, ::stride, ::stride]
        )
    # Explicit padding, as in PyTorch: "SAME" would shift a strided window by a pixel.
    return nn.Conv(channels, (size, size), stride, padding=size // 2, name=name)(x)


class Block(nn.Module):
    """A residual block, up to but without its last ReLU."""

    width: int
    stride: int
    bottleneck: bool

    @nn.compact
    def __call__(self, x: Array) -> Array:
        if self.bottleneck:  # The stride sits in the 3x3 convolution, as in the published weights ("v1.5").
            layers = [(self.width, 1, 1), (self.width, 3, self.stride), (4 * self.width, 1, 1)]
        else:
            layers = [(self.width, 3, self.stride), (self.width, 3, 1)]
        y = x
        for index, layer in enumerate(layers):
            y = _conv(nn.relu(y) if index else y, *layer, name=f"conv{index}")
        if y.shape != x.shape or self.stride > 1:
            x = _conv(x, y.shape[-1], 1, self.stride, name="shortcut")
        return x + y


class ResNet(nn.Module):
    """Maps normalised pixels to the last grid, before its ReLU. The defaults are ResNet-152's.

    With several `stages`, the outputs of the stages before the last follow its channels, the latest first, each
    averaged down to its grid. They keep more of colour and texture than a stage that was trained to name objects.
    """

    depths: tuple[int, ...] = (3, 8, 36, 3)
    bottleneck: bool = True
    width: int = 64
    stages: int = 1

    @nn.compact
    def __call__(self, pixels: Float[Array, "batch height width 3"]) -> Float[Array, "batch rows columns channels"]:
        x = _conv(pixels, self.width, 7, 2, name="stem")
        x = nn.max_pool(x, (3, 3), (2, 2), padding=((1, 1), (1, 1)))  # Its ReLU commutes with it, and comes below.
        outputs = []
        for stage, depth in enumerate(self.depths):
            for index in range(depth):
                stride = 2 if stage and not index else 1
                x = Block(self.width * 2**stage, stride, self.bottleneck, name=f"stage{stage}_block{index}")(nn.relu(x))
            outputs.append(x)
        earlier = (_shrunk(nn.relu(y), 2**back) for back, y in enumerate(outputs[::-1][1 : self.stages], start=1))
        return jnp.concatenate([x, *earlier], axis=-1)


def _shrunk(grid: Array, factor: int) -> Array:
    padding = [(0, -size % factor) for size in grid.shape[1:3]]
    return nn.avg_pool(grid, (factor, factor), (factor, factor), padding, count_include_pad=False)
