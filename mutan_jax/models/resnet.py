"""ResNet (He et al., 2016) for inference: each batch normalisation is folded into the convolution before it."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

STRIDE = 32


def _conv(x: Array, layer: dict[str, Array], stride: int = 1) -> Array:
    kernel = layer["kernel"]
    if len(kernel) == 1:  # As a matmul, it is faster on a CPU.
        return x[:, ::stride, ::stride] @ kernel[0, 0] + layer["bias"]
    padding = [(len(kernel) // 2,) * 2] * 2  # As in PyTorch: "SAME" would shift a strided window by a pixel.
    layouts = "NHWC", "HWIO", "NHWC"
    return jax.lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=layouts) + layer["bias"]


class ResNet(nn.Module):
    """Maps normalised pixels to the last grid, before its ReLU. The defaults are ResNet-152's.

    It only applies published parameters. Declaring them too would add a second to every `ask`.

    With several `stages`, the outputs of the stages before the last follow its channels, the latest first, each
    averaged down to its grid. They keep more of colour and texture than a stage that was trained to name objects.
    """

    depths: tuple[int, ...] = (3, 8, 36, 3)
    bottleneck: bool = True
    width: int = 64
    stages: int = 1

    @nn.nowrap
    def kernel_shapes(self) -> dict[tuple[str, ...], tuple[int, ...]]:
        """Returns each convolution's, by its path in the parameters."""
        shapes: dict[tuple[str, ...], tuple[int, ...]] = {("stem",): (7, 7, 3, self.width)}
        channels = self.width
        for stage, depth in enumerate(self.depths):
            width = self.width * 2**stage
            layers = [(1, width), (3, width), (1, 4 * width)] if self.bottleneck else [(3, width)] * 2
            for block in (f"stage{stage}_block{index}" for index in range(depth)):
                if channels != layers[-1][1]:
                    shapes[block, "shortcut"] = 1, 1, channels, layers[-1][1]
                for number, (size, outputs) in enumerate(layers):
                    shapes[block, f"conv{number}"], channels = (size, size, channels, outputs), outputs
        return shapes

    def __call__(self, pixels: Float[Array, "batch height width 3"]) -> Float[Array, "batch rows columns channels"]:
        params = self.variables["params"]
        x = _conv(pixels, params["stem"], 2)
        x = nn.max_pool(x, (3, 3), (2, 2), padding=((1, 1), (1, 1)))  # Its ReLU commutes with it, and comes below.
        outputs = []
        for stage, depth in enumerate(self.depths):
            for index in range(depth):
                x = self._block(nn.relu(x), params[f"stage{stage}_block{index}"], 2 if stage and not index else 1)
            outputs.append(x)
        earlier = (_shrunk(nn.relu(y), 2**back) for back, y in enumerate(outputs[::-1][1 : self.stages], start=1))
        return jnp.concatenate([x, *earlier], axis=-1)

    @nn.nowrap
    def _block(self, x: Array, layers: dict[str, dict[str, Array]], stride: int) -> Array:
        """Stops before the last ReLU. A bottleneck's stride is in its 3x3 convolution, as in the weights ("v1.5")."""
        y = x
        for index, step in enumerate((1, stride, 1) if self.bottleneck else (stride, 1)):
            y = _conv(nn.relu(y) if index else y, layers[f"conv{index}"], step)
        return y + (_conv(x, layers["shortcut"], stride) if "shortcut" in layers else x)


def _shrunk(grid: Array, factor: int) -> Array:
    padding = [(0, -size % factor) for size in grid.shape[1:3]]
    return nn.avg_pool(grid, (factor, factor), (factor, factor), padding, count_include_pad=False)
