"""Published ResNet weights, in the layouts of `microsoft/resnet-*` and `timm/resnet*`."""

import hashlib
import itertools
import re
from typing import Any, NamedTuple

import einops
import numpy as np
import safetensors.numpy
from flax import traverse_util

from mutan_jax.errors import UserError
from mutan_jax.features.resnet import ResNet
from mutan_jax.files import AnyPath, as_path, read_json
from mutan_jax.hub import CONFIG, WEIGHTS, model_folder

_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_BATCH_NORM_EPSILON = 1e-5


class Backbone(NamedTuple):
    model: ResNet
    params: dict[str, Any]
    mean: tuple[float, ...]  # Of pixels between 0 and 1.
    std: tuple[float, ...]
    origin: dict[str, Any]  # Enough to find these weights again, and to know them from any others.


def load_backbone(name: str, revision: str | None = None) -> Backbone:
    """Loads a ResNet from a folder, or by its name on the Hugging Face hub."""
    folder = model_folder("backbone", name, (WEIGHTS, CONFIG), revision)
    file = folder / WEIGHTS
    config = read_json(folder / CONFIG) if (folder / CONFIG).exists() else {}
    _check_is_plain(config, folder / CONFIG)
    try:
        content = file.read_bytes()
        model, params = _convert(safetensors.numpy.load(content))
    except (OSError, safetensors.SafetensorError) as error:
        raise UserError(f"Cannot read the weights {file}: {error}") from error
    except (KeyError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise UserError(f"{file} is no ResNet in the microsoft/resnet-* or timm/resnet* layout: {cause}") from error
    statistics = _IMAGENET | config.get("pretrained_cfg", {})
    origin = {"backbone": str(folder)} if as_path(name).is_dir() else {"backbone": name, "revision": folder.name}
    origin["weights"] = hashlib.sha256(content).hexdigest()
    return Backbone(model, params, tuple(statistics["mean"]), tuple(statistics["std"]), origin)


def _check_is_plain(config: dict[str, Any], file: AnyPath) -> None:
    """Some variants have the very same tensors as a plain ResNet, and would load and compute the wrong thing."""
    expected = {"downsample_in_first_stage": False, "downsample_in_bottleneck": False, "hidden_act": "relu"}
    unsupported = {key: config[key] for key in expected if config.get(key, expected[key]) != expected[key]}
    if not re.fullmatch(r"resnet\d+", config.get("architecture", "resnet0")):
        unsupported["architecture"] = config["architecture"]
    if unsupported:
        raise UserError(f"{file} describes a variant of ResNet that is not supported: {unsupported}.")


def _convert(tensors: dict[str, np.ndarray]) -> tuple[ResNet, dict[str, Any]]:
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
