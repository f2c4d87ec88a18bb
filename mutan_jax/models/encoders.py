"""Text encoders: from word ids, padded on the right with 0, to one vector per sentence."""

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from mutan_jax.dropout import Dropout, Keys, dropout_is_on
from mutan_jax.fusion.base import linear_init
from mutan_jax.models.gru import Masks, Weights, plain_gru
from mutan_jax.models.packed_gru import packed_gru
from mutan_jax.models.prefix_gru import prefix_gru

GATES = ("reset", "update", "candidate")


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
    def __call__(
        self, tokens: Int[Array, "batch t"], keys: Keys = None, many: bool = False
    ) -> Float[Array, "batch size"]:
        """`many` shares the work among thousands of sentences. It has no gradient, and dropout turns it off."""

        def per_gate(name: str, init: nn.initializers.Initializer, *shape: int) -> list[Array]:
            return [self.param(f"{gate}_{name}", init, shape, jnp.float32).astype(self.dtype) for gate in GATES]

        def masks(name: str, size: int) -> list[Array]:
            ones = jnp.ones((len(tokens), size), self.dtype)
            return [Dropout(self.dropout, name=f"{gate}_{name}")(ones, keys) for gate in GATES]

        weights = Weights(
            self.param("embedding", nn.initializers.normal(1.0), (self.words, self.embedding_size), jnp.float32),
            per_gate("input", linear_init(), self.embedding_size, self.size),
            per_gate("bias", nn.initializers.zeros, self.size),
            per_gate("state", linear_init(), self.size, self.size),
        )
        if many and not dropout_is_on(self, keys):
            return prefix_gru(weights, jnp.asarray(tokens))
        held = Masks(masks("input_dropout", self.embedding_size), masks("state_dropout", self.size))
        return (packed_gru if self.packed else plain_gru)(weights, jnp.asarray(tokens), held)


class BagEncoder(nn.Module):
    """The sum of the words' vectors. With a few thousand questions to learn from, it is hard to beat.

    Attributes:
        words: the number of word ids, padding's included.
        dropout: the rate at which whole words are left out.
    """

    words: int
    size: int = 300
    dropout: float = 0.0
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, tokens: Int[Array, "batch t"], keys: Keys = None) -> Float[Array, "batch size"]:
        table = self.param("embedding", nn.initializers.normal(0.1), (self.words, self.size), jnp.float32)
        present = Dropout(self.dropout, name="dropout")((tokens != 0).astype(jnp.float32), keys)
        return jnp.einsum("bt,bte->be", present, jnp.take(table, tokens, axis=0)).astype(self.dtype)
