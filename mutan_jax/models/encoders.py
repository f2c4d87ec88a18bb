"""Text encoders: from word ids, padded on the right with 0, to one vector per sentence."""

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from mutan_jax.dropout import Dropout, Keys
from mutan_jax.models.gru import Masks, Weights, plain_gru
from mutan_jax.models.packed_gru import packed_gru


class GruEncoder(nn.Module):
    """The paper's question encoder, in the shape of skip-thoughts.

    Attributes:
        words: the number of word ids, padding's included.
        packed: skip the padding. The result is the same; turn it off for forward-mode derivatives.
    """

    words: int
    embedding_size: int = 620
    size: int = 2400
    dropout: float = 0.25
    dtype: DTypeLike = jnp.float32
    packed: bool = True

    @nn.compact
    def __call__(self, tokens: Int[Array, "batch t"], keys: Keys = None) -> Float[Array, "batch size"]:
        init = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform", batch_axis=0)
        weights = Weights(
            self.param("input_kernel", init, (3, self.embedding_size, self.size)).astype(self.dtype),
            self.param("bias", nn.initializers.zeros, (3, self.size)).astype(self.dtype),
            self.param("state_kernel", init, (3, self.size, self.size)).astype(self.dtype),
        )
        table = self.param("embedding", nn.initializers.normal(1.0), (self.words, self.embedding_size))

        def masks(name: str, size: int) -> Array:
            return Dropout(self.dropout, name=name)(jnp.ones((len(tokens), 3, size), self.dtype), keys).swapaxes(0, 1)

        held = Masks(masks("input_dropout", self.embedding_size), masks("state_dropout", self.size))
        schedule = packed_gru if self.packed else plain_gru
        return schedule(weights, table[tokens].astype(self.dtype), (tokens != 0).sum(axis=1), held)
