"""The transformer block (Vaswani et al., 2017).

Axes: b is the batch, t and s the positions of queries and keys, h the heads, d a head's channels, w the width.
"""

import dataclasses
import functools
from collections.abc import Callable

import einops
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from mutan_jax.nn.precision import at_least_float32


def _swiglu(x: Array) -> Array:
    gate, value = jnp.split(x, 2, axis=-1)
    return jax.nn.silu(gate) * value


# By the names that checkpoints use.
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": lambda x: x * (0.5 + 0.5 * jax.lax.erf(x * 0.5**0.5)),  # JAX's own goes through the slower erfc.
    "gelu_new": jax.nn.gelu,
    "gelu_pytorch_tanh": jax.nn.gelu,
    "quick_gelu": lambda x: x * jax.nn.sigmoid(1.702 * x),
    "relu": jax.nn.relu,
    "swiglu": _swiglu,
}


@dataclasses.dataclass(frozen=True)
class BlockShape:
    """With `pre_norm`, as in ViT, each branch normalises its input. Without, as in BERT, each sum is normalised."""

    width: int
    heads: int
    mlp_size: int
    activation: str = "gelu"
    epsilon: float = 1e-6
    pre_norm: bool = True

    def norm(self, name: str) -> nn.Module:
        """The residual stream stays in float32. Its outliers would spoil a variance taken in one pass."""
        return nn.LayerNorm(self.epsilon, dtype=jnp.float32, use_fast_variance=False, name=name)


def attention(
    queries: Float[Array, "b h t d"],
    keys: Float[Array, "b h s d"],
    values: Float[Array, "b h s d"],
    bias: Float[Array, "#b #h #t s"] | None = None,
) -> Float[Array, "b h t d"]:
    """Returns softmax(q k / sqrt(d) + bias) v."""
    logits = at_least_float32(jnp.einsum("bhtd,bhsd->bhts", queries * queries.shape[-1] ** -0.5, keys))
    weights = jax.nn.softmax(logits if bias is None else logits + bias)
    return jnp.einsum("bhts,bhsd->bhtd", weights.astype(values.dtype), values)


class Attention(nn.Module):
    shape: BlockShape
    dtype: DTypeLike = jnp.float32

    def setup(self) -> None:
        self.query, self.key, self.value, self.output = (nn.Dense(self.shape.width, dtype=self.dtype) for _ in range(4))

    def __call__(
        self, x: Float[Array, "b t w"], context: Float[Array, "b s w"], bias: Array | None = None
    ) -> Float[Array, "b t w"]:
        by_head = functools.partial(einops.rearrange, pattern="b t (h d) -> b h t d", h=self.shape.heads)
        mixed = attention(by_head(self.query(x)), by_head(self.key(context)), by_head(self.value(context)), bias)
        return self.output(einops.rearrange(mixed, "b h t d -> b t (h d)"))

    def to_itself(self, x: Float[Array, "... w"]) -> Float[Array, "... w"]:
        """Is the result where each position is the only one that is attended to."""
        return self.output(self.value(x))


class Mlp(nn.Module):
    shape: BlockShape
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: Float[Array, "... w"]) -> Float[Array, "... w"]:
        hidden = nn.Dense(self.shape.mlp_size, dtype=self.dtype, name="hidden")(x)
        return nn.Dense(self.shape.width, dtype=self.dtype, name="output")(ACTIVATIONS[self.shape.activation](hidden))


class Block(nn.Module):
    shape: BlockShape
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, x: Float[Array, "b t w"], bias: Array | None = None, wanted: Callable[[Array], Array] = lambda x: x
    ) -> Float[Array, "b t w"]:
        """`wanted` picks the positions to compute, which saves most of a last block that is read at only one."""
        attend = Attention(self.shape, self.dtype, name="attention")
        mlp = Mlp(self.shape, self.dtype, name="mlp")
        attention_norm, mlp_norm = self.shape.norm("attention_norm"), self.shape.norm("mlp_norm")
        if self.shape.pre_norm:
            normed = attention_norm(x)
            x = wanted(x) + attend(wanted(normed), normed, bias)
            return x + mlp(mlp_norm(x))
        x = attention_norm(wanted(x) + attend(wanted(x), x, bias))
        return mlp_norm(x + mlp(x))
