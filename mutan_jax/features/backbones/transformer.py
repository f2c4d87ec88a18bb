"""A published vision transformer, with the preprocessing that its checkpoint states."""

from typing import Any, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from mutan_jax.aliases import Origin, Tensors
from mutan_jax.errors import UserError
from mutan_jax.features.framing import Framing, ResizeAndCrop
from mutan_jax.models.towers.published import Weights, architecture, require_shapes
from mutan_jax.models.towers.published_images import Family, resized_positions
from mutan_jax.storage.pretrained import PREPROCESSOR, Pretrained, settings_digest


class TransformerBackbone:
    pixels_in_cache = 8 * 224**2

    def __init__(self, family: Family, checkpoint: Pretrained, tensors: Tensors, options: dict[str, Any]) -> None:
        for option in sorted(options.keys() - {"size"}):
            raise UserError(f"--{option} is for a ResNet, and {checkpoint.place['backbone']} is none. Leave it out.")
        with checkpoint.read_as("vision transformer"):
            self.model, self.params = family(checkpoint.config, Weights(tensors))
            stated = _stated_preprocessing(checkpoint)
            framing = _framing(stated)
            self.framing: Framing = framing.scaled(options.get("size", framing.size))
            self._gain, self._mean, self._deviation = _scaling(stated)
            side, pixels = self.framing.size // self.model.patch_size, (1, self.framing.size, self.framing.size, 3)
            self.params["positions"] = resized_positions(self.params["positions"], side)
            require_shapes(self.model, self.params, jax.ShapeDtypeStruct(pixels, jnp.float32))
        digest = settings_digest(architecture(self.model), tuple(self.framing), _scaling(stated))
        self.settings: Origin = {"size": self.framing.size, "settings": digest}

    def features(self, params: PyTree, pixels: Float[Array, "batch size size 3"]) -> dict[str, Array]:
        normalised = (pixels * self._gain - jnp.array(self._mean)) / jnp.array(self._deviation)
        return cast(dict[str, Array], self.model.apply({"params": params}, normalised))


def _stated_preprocessing(checkpoint: Pretrained) -> dict[str, Any]:
    stated = checkpoint.settings(PREPROCESSOR, {})
    if not stated:
        raise KeyError(PREPROCESSOR)
    return {key: value for key, value in stated.items() if value is not None}


def _framing(stated: dict[str, Any]) -> ResizeAndCrop:
    """Old checkpoints give a size as one number: the short side where a crop follows, and else both."""
    crops, size = stated.get("do_center_crop", False), stated["size"]
    is_short_side = crops if isinstance(size, int) else "shortest_edge" in size
    resize = _side(size)
    return ResizeAndCrop(
        _side(stated["crop_size"]) if crops else resize, resize, not is_short_side, stated.get("resample", 2)
    )


def _side(size: int | dict[str, int]) -> int:
    side, *others = {size} if isinstance(size, int) else set(filter(None, size.values()))
    if others:
        raise ValueError(f"its photos are not square, but {size}")
    return side


def _scaling(stated: dict[str, Any]) -> tuple[float, Any, Any]:
    """Returns the gain on pixels between 0 and 1, and the mean and deviation that are then taken out."""
    gain = 255 * (stated.get("rescale_factor", 1 / 255) if stated.get("do_rescale", True) else 1)
    mean, deviation = (stated["image_mean"], stated["image_std"]) if stated.get("do_normalize", True) else (0, 1)
    return gain, mean, deviation
