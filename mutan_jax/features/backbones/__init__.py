"""The table of backbones, and loading one with its published weights."""

import functools
from collections.abc import Callable
from typing import Any, Protocol

from jaxtyping import Array, Float, PyTree

from mutan_jax.aliases import Origin, Tensors
from mutan_jax.errors import unknown
from mutan_jax.features.backbones.resnet import ResNetBackbone
from mutan_jax.features.backbones.transformer import TransformerBackbone
from mutan_jax.features.framing import Framing
from mutan_jax.models.towers import published_images
from mutan_jax.storage.hub import CONFIG
from mutan_jax.storage.pretrained import Pretrained

OPTIONS = "size", "relu", "stages"  # Those of `extract` that a backbone takes or refuses.


class Backbone(Protocol):
    params: PyTree
    framing: Framing
    settings: Origin  # All besides the weights that decides the features, its options included.
    pixels_in_cache: int  # So many at a time keep a CPU fastest.

    def features(self, params: PyTree, pixels: Float[Array, "batch size size 3"]) -> dict[str, Array]:
        """Returns the `grid`, the `pooled` vector and any `aligned` grid, for pixels between 0 and 1."""


# By the `model_type` of a checkpoint's config. Each takes the checkpoint, its tensors, and the options that are given.
BACKBONES: dict[str, Callable[[Pretrained, Tensors, dict[str, Any]], Backbone]] = {
    "resnet": ResNetBackbone,
    "siglip": functools.partial(TransformerBackbone, published_images.siglip),
    "clip": functools.partial(TransformerBackbone, published_images.clip),
    "vit": functools.partial(TransformerBackbone, published_images.vit),
    "dinov2": functools.partial(TransformerBackbone, published_images.dinov2),
}


def load_backbone(name: str, revision: str | None = None, **options: Any) -> tuple[Backbone, Origin]:
    """Loads one from a folder or the Hugging Face hub, with an origin that finds it again and tells it from others."""
    checkpoint = Pretrained("backbone", name, revision)
    kind = checkpoint.config.get("model_type", "resnet")  # timm's configs have none.
    if kind not in BACKBONES:
        raise unknown(f"model_type in {checkpoint.folder / CONFIG}:", kind, BACKBONES)
    tensors, digest = checkpoint.weights()
    backbone = BACKBONES[kind](checkpoint, tensors, options)
    return backbone, checkpoint.place | {"weights": digest} | backbone.settings
