"""The bag of words."""

from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from mutan_jax.models.encoder import Encoder
from mutan_jax.nn.dropout import Dropout, Keys
from mutan_jax.nn.fields import Rate, Size
from mutan_jax.nn.sharded_table import ShardedTable


class BagEncoder(Encoder):
    """The sum of the words' vectors. With a few thousand questions to learn from, it is hard to beat.

    Attributes:
        dropout: the rate at which whole words are left out.
    """

    takes_sharded_table: ClassVar[bool] = True

    size: Size = 300
    dropout: Rate = 0.0
    dtype: DTypeLike = jnp.float32

    def __call__(self, tokens: Int[Array, "batch t"], keys: Keys = None) -> Float[Array, "batch size"]:
        present = self._present(tokens, keys)
        held: object = self.get_variable("params", "embedding")
        if isinstance(held, ShardedTable):
            return held.weighted_sums(tokens, present).astype(self.dtype)
        return jnp.einsum("bt,bte->be", present, self._vectors(tokens)).astype(self.dtype)

    def encode_words(self, tokens: Int[Array, "batch t"], keys: Keys = None) -> Float[Array, "batch t size"]:
        return (self._present(tokens, keys)[..., None] * self._vectors(tokens)).astype(self.dtype)

    @nn.compact
    def _vectors(self, tokens: Int[Array, "batch t"]) -> Float[Array, "batch t size"]:
        table = self.param("embedding", nn.initializers.normal(0.1), (self.words, self.size), jnp.float32)
        return jnp.take(table, tokens, axis=0)

    @nn.compact
    def _present(self, tokens: Int[Array, "batch t"], keys: Keys) -> Float[Array, "batch t"]:
        return Dropout(self.dropout, name="dropout")((tokens != 0).astype(jnp.float32), keys)
