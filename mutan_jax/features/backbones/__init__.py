"""The table of backbones, and loading one with its published weights."""

import hashlib
from collections.abc import Callable
from typing import Any, Protocol

import safetensors.numpy
from jaxtyping import Array, Float, PyTree

from mutan_jax.aliases import Tensors
from mutan_jax.errors import UserError, unknown
from mutan_jax.features.backbones.resnet import ResNetBackbone
from mutan_jax.storage.hub import CONFIG, WEIGHTS, model_folder
from mutan_jax.storage.paths import AnyPath, as_path
from mutan_jax.storage.reading import read_json


class Backbone(Protocol):
    params: PyTree
    stages: int  # The most that can give channels.

    def features(
        self, params: PyTree, pixels: Float[Array, "batch size size 3"], relu: str, stages: int
    ) -> dict[str, Array]:
        """Returns the `grid` and the `pooled` vector, for pixels between 0 and 1."""


# By the `model_type` of a checkpoint's config. Each is made of that config, the tensors and their folder.
BACKBONES: dict[str, Callable[[dict[str, Any], Tensors, AnyPath], Backbone]] = {
    "resnet": ResNetBackbone,
}


def load_backbone(name: str, revision: str | None = None) -> tuple[Backbone, dict[str, Any]]:
    """Loads one from a folder or the Hugging Face hub, with an origin that finds it again and tells it from others."""
    folder = model_folder("backbone", name, (WEIGHTS, CONFIG), revision)
    config = read_json(folder / CONFIG) if (folder / CONFIG).exists() else {}
    kind = config.get("model_type", "resnet")  # timm's configs have none.
    if kind not in BACKBONES:
        raise unknown(f"model_type in {folder / CONFIG}:", kind, BACKBONES)
    try:
        content = (folder / WEIGHTS).read_bytes()
        tensors = safetensors.numpy.load(content)
    except (OSError, safetensors.SafetensorError) as error:
        raise UserError(f"Cannot read the weights {folder / WEIGHTS}: {error}") from error
    place = {"backbone": str(folder)} if as_path(name).is_dir() else {"backbone": name, "revision": folder.name}
    return BACKBONES[kind](config, tensors, folder), place | {"weights": hashlib.sha256(content).hexdigest()}
