"""The published image towers. Each function takes a config and weights, and returns a tower and its parameters."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float

from mutan_jax.models.towers import published
from mutan_jax.models.towers.image import ImageTower
from mutan_jax.models.towers.published import Layout, Params, Weights, block_shape

type Family = Callable[[dict[str, Any], Weights], tuple[ImageTower, Params]]


def siglip(config: dict[str, Any], weights: Weights) -> tuple[ImageTower, Params]:
    config = published.SIGLIP_DEFAULTS | {"patch_size": 16} | config.get("vision_config", config)
    tower, weights = _tower(config, pooling="attention"), weights.base_model("vision_model.")
    head = weights.under("head.")
    kernels, biases = (np.split(head[f"attention.in_proj_{part}"], 3) for part in ("weight", "bias"))
    inputs = zip(("query", "key", "value"), kernels, biases, strict=True)
    attention = {name: {"kernel": kernel.T, "bias": bias} for name, kernel, bias in inputs}
    return tower, weights.blocks(published.CLIP, tower.depth) | {
        "patches": weights.dense("embeddings.patch_embedding"),
        "positions": weights["embeddings.position_embedding.weight"],
        "output_norm": weights.norm("post_layernorm"),
        "probe": head["probe"].ravel(),
        "head_attention": attention | {"output": head.dense("attention.out_proj")},
        "head_norm": head.norm("layernorm"),
        "head_mlp": head.mlp(published.CLIP),
    }


def clip(config: dict[str, Any], weights: Weights) -> tuple[ImageTower, Params]:
    config = published.CLIP_DEFAULTS | {"patch_size": 32} | config["vision_config"]
    projection, weights = weights.dense("visual_projection"), weights.under("vision_model.")
    tower = _tower(config, projection_size=len(projection["bias"]), input_norm=True)
    positions = weights["embeddings.position_embedding.weight"]
    return tower, weights.blocks(published.CLIP, tower.depth) | {
        "patches": weights.dense("embeddings.patch_embedding"),
        "class": weights["embeddings.class_embedding"] + positions[0],
        "positions": positions[1:],
        "input_norm": weights.norm("pre_layrnorm"),  # So the checkpoints spell it.
        "output_norm": weights.norm("post_layernorm"),
        "projection": projection,
    }


def vit(config: dict[str, Any], weights: Weights) -> tuple[ImageTower, Params]:
    config, weights = published.BERT_DEFAULTS | {"patch_size": 16} | config, weights.base_model("vit.")
    tower = _tower(config)
    params = _as_in_vit(weights, published.VIT, tower.depth)
    if "pooler.dense.weight" not in weights:  # A classifier has none.
        return tower, params
    pooler = weights.dense("pooler.dense")
    return tower.clone(projection_size=len(pooler["bias"]), tanh=True), params | {"projection": pooler}


def dinov2(config: dict[str, Any], weights: Weights) -> tuple[ImageTower, Params]:
    config = published.BERT_DEFAULTS | {"layer_norm_eps": 1e-6, "patch_size": 14} | config
    weights, layout = weights.base_model("dinov2."), published.DINOV2
    if config.get("use_swiglu_ffn"):
        config["hidden_act"] = "swiglu"
        layout = layout._replace(mlp_hidden="mlp.weights_in", mlp_output="mlp.weights_out")
    params = _as_in_vit(weights, layout, config["num_hidden_layers"])
    return _tower(config | {"intermediate_size": len(params["block0"]["mlp"]["hidden"]["bias"])}), params


def resized_positions(positions: Float[np.ndarray, "patches w"], side: int) -> Float[np.ndarray, "side*side w"]:
    """Interpolates a square grid of position embeddings, for photos of another size than it was learnt at."""
    grid = positions.reshape(math.isqrt(len(positions)), -1, positions.shape[-1])
    weights = _bicubic(len(grid), side)
    return np.einsum("yr,xc,rcw->yxw", weights, weights, grid, optimize=True).reshape(side**2, -1)


def _bicubic(old: int, new: int) -> Float[np.ndarray, "new old"]:
    """Keys' kernel with a = -0.75 and repeated edges, as in PyTorch. That of JAX and Pillow has a = -0.5."""
    centres, taps = (np.arange(new) + 0.5) * old / new - 0.5, np.arange(-2, old + 2)
    x = np.abs(centres[:, None] - taps)
    kernel = np.select([x <= 1, x < 2], [(1.25 * x - 2.25) * x**2 + 1, -0.75 * (x - 1) * (x - 2) ** 2])
    return (kernel @ np.eye(old)[taps.clip(0, old - 1)]).astype(np.float32)


def _tower(config: dict[str, Any], **fields: Any) -> ImageTower:
    return ImageTower(block_shape(config), config["num_hidden_layers"], config["patch_size"], **fields)


def _as_in_vit(weights: Weights, layout: Layout, depth: int) -> Params:
    positions = weights["embeddings.position_embeddings"][0]
    return weights.blocks(layout, depth) | {
        "patches": weights.dense("embeddings.patch_embeddings.projection"),
        "class": weights["embeddings.cls_token"].ravel() + positions[0],
        "positions": positions[1:],
        "output_norm": weights.norm("layernorm"),
    }
