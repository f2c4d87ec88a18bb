"""Published ResNet weights, in the layouts of `microsoft/resnet-*` and `timm/resnet*`."""

import itertools
import re
from typing import Any

import einops
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jaxtyping import Array, Float, PyTree

from mutan_jax.aliases import Origin, Tensors
from mutan_jax.errors import UserError, unknown
from mutan_jax.features.framing import Fit, Framing
from mutan_jax.models.resnet import ResNet
from mutan_jax.storage.hub import CONFIG, WEIGHTS
from mutan_jax.storage.paths import AnyPath
from mutan_jax.storage.pretrained import Pretrained

_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_BATCH_NORM_EPSILON = 1e-5


class ResNetBackbone:
    pixels_in_cache = 448**2

    def __init__(self, checkpoint: Pretrained, tensors: Tensors, options: dict[str, Any]) -> None:
        config, folder = checkpoint.config, checkpoint.folder
        _check_is_plain(config, folder / CONFIG)
        try:
            self.model, self.params = _convert(tensors)
        except (KeyError, ValueError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            problem = f"{folder / WEIGHTS} is no ResNet in the microsoft/resnet-* or timm/resnet* layout"
            raise UserError(f"{problem}: {cause}") from error
        size, relu, stages = options.get("size", 448), options.get("relu", "before"), options.get("stages", 1)
        if relu not in ("before", "after"):
            raise unknown("place to take the features, relative to the last ReLU:", relu, ["before", "after"])
        if not 1 <= stages <= len(self.model.depths):
            raise UserError(f"The number of stages must be between 1 and {len(self.model.depths)}, not {stages}.")
        self.model = self.model.clone(stages=stages)
        self.framing: Framing = Fit(size)
        self.settings: Origin = {"size": size, "relu": relu} | ({"stages": stages} if stages > 1 else {})
        self._statistics = _IMAGENET | config.get("pretrained_cfg", {})  # Of pixels between 0 and 1.

    def features(self, params: PyTree, pixels: Float[Array, "batch size size 3"]) -> dict[str, Array]:
        normalised = (pixels - jnp.array(self._statistics["mean"])) / jnp.array(self._statistics["std"])
        grid = jnp.asarray(self.model.apply({"params": params}, normalised))
        if self.settings["relu"] == "after":
            grid = jax.nn.relu(grid)
        return {"grid": grid, "pooled": grid.mean(axis=(1, 2))}


def _check_is_plain(config: dict[str, Any], file: AnyPath) -> None:
    """Some variants have the very same tensors as a plain ResNet, and would load and compute the wrong thing."""
    expected = {"downsample_in_first_stage": False, "downsample_in_bottleneck": False, "hidden_act": "relu"}
    unsupported = {key: config[key] for key in expected if config.get(key, expected[key]) != expected[key]}
    if not re.fullmatch(r"resnet\d+", config.get("architecture", "resnet0")):
        unsupported["architecture"] = config["architecture"]
    if unsupported:
        raise UserError(f"{file} describes a variant of ResNet that is not supported: {unsupported}.")


def _convert(tensors: Tensors) -> tuple[ResNet, dict[str, Any]]:
    """Reads the architecture off the tensors' names, and folds each normalisation into its convolution."""
    tensors = {name.removeprefix("resnet."): tensor for name, tensor in tensors.items()}
    names_of = _microsoft_names if any(name.startswith("embedder.") for name in tensors) else _timm_names

    def has(block: str, layer: str) -> bool:
        return f"{names_of((block, layer))[0]}.weight" in tensors

    model = ResNet(
        depths=tuple(next(i for i in itertools.count() if not has(f"stage{s}_block{i}", "conv0")) for s in range(4)),
        bottleneck=has("stage0_block0", "conv2"),
        width=len(tensors[f"{names_of(('stem',))[0]}.weight"]),
    )
    if not all(model.depths):
        raise ValueError(f"its stages have {model.depths} blocks")
    params = {}
    for path, shape in model.kernel_shapes().items():
        conv, norm = names_of(path)
        kernel = einops.rearrange(tensors[f"{conv}.weight"], "o i h w -> h w i o")
        if kernel.shape != shape:
            raise ValueError(f"{conv}.weight has the shape {tensors[f'{conv}.weight'].shape}")
        gain, shift, mean, variance = (
            tensors[f"{norm}.{part}"].astype(np.float32) for part in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gain / np.sqrt(variance + _BATCH_NORM_EPSILON)
        params[path] = {"kernel": np.multiply(kernel, scale, order="C"), "bias": shift - mean * scale}
    return model, traverse_util.unflatten_dict(params)


def _timm_names(path: tuple[str, ...]) -> tuple[str, str]:
    """Returns the names of the convolution and the normalisation behind one of our layers."""
    if path == ("stem",):
        return "conv1", "bn1"
    stage, index, *layer = map(int, re.findall(r"\d+", "/".join(path)))
    block = f"layer{stage + 1}.{index}"
    if not layer:
        return f"{block}.downsample.0", f"{block}.downsample.1"
    return f"{block}.conv{layer[0] + 1}", f"{block}.bn{layer[0] + 1}"


def _microsoft_names(path: tuple[str, ...]) -> tuple[str, str]:
    unit = "embedder.embedder"
    if path != ("stem",):
        stage, index, *layer = re.findall(r"\d+", "/".join(path))
        unit = f"encoder.stages.{stage}.layers.{index}." + (f"layer.{layer[0]}" if layer else "shortcut")
    return f"{unit}.convolution", f"{unit}.normalization"
