"""The bag of words."""

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from mutan_jax.models.encoder import Encoder
from mutan_jax.nn.dropout import Dropout, Keys
from mutan_jax.nn.fields import Rate, Size


class BagEncoder(Encoder):
    """The sum of the words' vectors. With a few thousand questions to learn from, it is hard to beat.

    Attributes:
        dropout: the rate at which whole words are left out.
    """

    size: Size = 300
    dropout: Rate = 0.0
    dtype: DTypeLike = jnp.float32

    def setup(self) -> None:
        self.table = self.param("embedding", nn.initializers.normal(0.1), (self.words, self.size), jnp.float32)

    def __call__(self, tokens: Int[Array, "batch t"], keys: Keys = None) -> Float[Array, "batch size"]:
        vectors = jnp.take(self.table, tokens, axis=0)
        return jnp.einsum("bt,bte->be", self._present(tokens, keys), vectors).astype(self.dtype)

    def encode_words(self, tokens: Int[Array, "batch t"], keys: Keys = None) -> Float[Array, "batch t size"]:
        return (self._present(tokens, keys)[..., None] * jnp.take(self.table, tokens, axis=0)).astype(self.dtype)

    @nn.compact
    def _present(self, tokens: Int[Array, "batch t"], keys: Keys) -> Float[Array, "batch t"]:
        return Dropout(self.dropout, name="dropout")((tokens != 0).astype(jnp.float32), keys)
