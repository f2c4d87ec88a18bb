"""Answers as a text tower's embeddings, in place of a free row of the output factor for each."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from mutan_jax.fusion.base import Projection
from mutan_jax.fusion.scaling import unit_length
from mutan_jax.nn.dropout import Dropout, Keys
from mutan_jax.nn.precision import at_least_float32

_GATE_SIZE, _GATE_DROPOUT = 128, 0.25
_GAIN = 3  # Embeddings are short beside free rows, so the fusion would learn more slowly than the prior.


class AnswerEmbeddings(nn.Module):
    """Scores each answer by its embedding's dot product with the fused vector, so like answers share what is learnt.

    The `embeddings` and their `mean` are `constants`. Other embeddings in their place score other answers.

    Attributes:
        prior: add how well each answer fits the question, and the regions under each glimpse, by the towers' own
            measure. The question sets the weight of each term.
    """

    count: int
    size: int
    prior: bool = False
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self,
        z: Float[Array, "batch k"],
        q: Float[Array, "batch k"],
        regions: Float[Array, "batch regions k"],
        attention: Float[Array, "batch glimpses regions"],
        keys: Keys = None,
    ) -> Float[Array, "batch answers"]:
        embeddings = self.variable("constants", "embeddings", jnp.zeros, (self.count, self.size)).value
        mean = self.variable("constants", "mean", jnp.zeros, (self.size,)).value
        answers = unit_length(embeddings - mean).astype(self.dtype)

        def fit(x: Float[Array, "... k"]) -> Float[Array, "... answers"]:
            return at_least_float32(jnp.einsum("...k,ak->...a", x.astype(self.dtype), answers))

        if not self.prior:
            return fit(_GAIN * z)
        hidden = Projection(_GATE_SIZE, "tanh", _GATE_DROPOUT, self.dtype, name="q")(q, keys)
        hidden = Dropout(_GATE_DROPOUT, name="dropout")(hidden, keys)
        gates = nn.Dense(1 + attention.shape[1], kernel_init=nn.initializers.zeros, name="gates")(hidden)
        by_glimpse = _soft_maximum(fit(regions), attention)
        return fit(_GAIN * z + gates[:, :1] * q) + jnp.einsum("bg,bga->ba", gates[:, 1:] + 0.25, by_glimpse)


def _soft_maximum(x: Float[Array, "b n a"], weights: Float[Array, "b g n"]) -> Float[Array, "b g a"]:
    """Returns log(sum of weights * exp(x)) over the regions."""
    peak = jax.lax.stop_gradient(x.max(axis=1, keepdims=True))
    return peak + jnp.log(jnp.einsum("bgn,bna->bga", weights, jnp.exp(x - peak)) + 1e-20)
