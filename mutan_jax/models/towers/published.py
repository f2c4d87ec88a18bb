"""From a checkpoint's config and tensors, as `transformers` names them, to our blocks and their parameters."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
from flax import traverse_util
from jaxtyping import PyTree

from mutan_jax.errors import unknown
from mutan_jax.models.towers.block import ACTIVATIONS, BlockShape

type Params = dict[str, PyTree]


class Layout(NamedTuple):
    """What a family calls the layers of a block."""

    block: str
    query_key_value: tuple[str, str, str]
    attention_output: str
    attention_norm: str
    mlp_hidden: str = "intermediate.dense"
    mlp_output: str = "output.dense"
    mlp_norm: str = "output.LayerNorm"
    gains: tuple[str, ...] = ()  # Of each branch's output.


CLIP = Layout(
    block="encoder.layers.{}.",
    query_key_value=("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    attention_output="self_attn.out_proj",
    attention_norm="layer_norm1",
    mlp_hidden="mlp.fc1",
    mlp_output="mlp.fc2",
    mlp_norm="layer_norm2",
)
VIT = Layout(
    block="encoder.layer.{}.",
    query_key_value=("attention.attention.query", "attention.attention.key", "attention.attention.value"),
    attention_output="attention.output.dense",
    attention_norm="layernorm_before",
    mlp_norm="layernorm_after",
)
DINOV2 = VIT._replace(
    attention_norm="norm1",
    mlp_hidden="mlp.fc1",
    mlp_output="mlp.fc2",
    mlp_norm="norm2",
    gains=("layer_scale1.lambda1", "layer_scale2.lambda1"),
)
BERT = Layout(
    block="encoder.layer.{}.",
    query_key_value=("attention.self.query", "attention.self.key", "attention.self.value"),
    attention_output="attention.output.dense",
    attention_norm="attention.output.LayerNorm",
)
MPNET = Layout(
    block="encoder.layer.{}.",
    query_key_value=("attention.attn.q", "attention.attn.k", "attention.attn.v"),
    attention_output="attention.attn.o",
    attention_norm="attention.LayerNorm",
)

# A config leaves out what equals its class's defaults.
BASE: dict[str, Any] = {
    "hidden_size": 768,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
}
SIGLIP_DEFAULTS: dict[str, Any] = BASE | {"hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6}
CLIP_DEFAULTS: dict[str, Any] = BASE | {"hidden_act": "quick_gelu", "layer_norm_eps": 1e-5}
BERT_DEFAULTS: dict[str, Any] = BASE | {"hidden_act": "gelu", "layer_norm_eps": 1e-12}


def block_shape(config: Mapping[str, Any], pre_norm: bool = True) -> BlockShape:
    if config["hidden_act"] not in ACTIVATIONS:
        raise unknown("hidden_act", config["hidden_act"], ACTIVATIONS)
    keys = "hidden_size", "num_attention_heads", "intermediate_size", "hidden_act", "layer_norm_eps"
    width, heads, mlp_size, activation, epsilon = (config[key] for key in keys)
    return BlockShape(width, heads, mlp_size, activation, epsilon, pre_norm)


def architecture(tower: nn.Module) -> dict[str, Any]:
    """Returns the fields that differ from their defaults, so that a later release may add some."""
    fields = {field.name: field.default for field in dataclasses.fields(tower) if field.name not in ("parent", "name")}
    values = {name: getattr(tower, name) for name in fields if getattr(tower, name) != fields[name]}
    return values | {"block": dataclasses.astuple(values["block"])}


def require_shapes(tower: nn.Module, params: Params, example: jax.ShapeDtypeStruct) -> None:
    expected = jax.eval_shape(tower.init, jax.random.key(0), example)["params"]
    found = traverse_util.flatten_dict(params, sep="/")
    for path, array in traverse_util.flatten_dict(expected, sep="/").items():
        if found[path].shape != array.shape:
            raise ValueError(f"its {path} has the shape {found[path].shape}, and its config implies {array.shape}")


class Weights:
    """A checkpoint's tensors under one prefix, in float32 and in Flax's layouts."""

    def __init__(self, tensors: Mapping[str, np.ndarray], prefix: str = "") -> None:
        self._tensors, self._prefix = tensors, prefix

    def __contains__(self, name: str) -> bool:
        return self._prefix + name in self._tensors

    def __getitem__(self, name: str) -> np.ndarray:
        return np.asarray(self._tensors[self._prefix + name], np.float32)

    def under(self, prefix: str) -> Weights:
        return Weights(self._tensors, self._prefix + prefix)

    def base_model(self, prefix: str) -> Weights:
        """A model that was saved with a head has its tower under a prefix."""
        return self.under(prefix) if any(name.startswith(prefix) for name in self._tensors) else self

    def dense(self, name: str) -> Params:
        """Also takes a convolution whose stride is its window."""
        kernel = self[f"{name}.weight"]
        bias = self[f"{name}.bias"] if f"{name}.bias" in self else np.zeros(len(kernel), np.float32)
        return {"kernel": np.moveaxis(kernel, 1, -1).reshape(len(kernel), -1).T, "bias": bias}

    def norm(self, name: str) -> Params:
        scale, bias = ("gamma", "beta") if f"{name}.gamma" in self else ("weight", "bias")
        return {"scale": self[f"{name}.{scale}"], "bias": self[f"{name}.{bias}"]}

    def mlp(self, layout: Layout) -> Params:
        return {"hidden": self.dense(layout.mlp_hidden), "output": self.dense(layout.mlp_output)}

    def blocks(self, layout: Layout, depth: int) -> Params:
        return {f"block{index}": self.under(layout.block.format(index))._block(layout) for index in range(depth)}

    def _block(self, layout: Layout) -> Params:
        names = *layout.query_key_value, layout.attention_output
        attention = dict(zip(("query", "key", "value", "output"), map(self.dense, names), strict=True))
        mlp = self.mlp(layout)
        for branch, gain in zip((attention, mlp), layout.gains, strict=False):
            branch["output"] = {name: x * self[gain] for name, x in branch["output"].items()}
        norms = {"attention_norm": self.norm(layout.attention_norm), "mlp_norm": self.norm(layout.mlp_norm)}
        return {"attention": attention, "mlp": mlp} | norms
