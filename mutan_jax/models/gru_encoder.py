"""The GRU as a Flax module, which picks among its schedules."""

from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from mutan_jax.fusion.base import linear_init
from mutan_jax.models.encoder import Encoder
from mutan_jax.models.gru import Masks, Weights, plain_gru
from mutan_jax.models.packed_gru import packed_gru
from mutan_jax.models.prefix_gru import prefix_gru
from mutan_jax.nn.backend import for_cpu
from mutan_jax.nn.dropout import Dropout, Keys, dropout_is_on
from mutan_jax.nn.fields import Rate, Size

GATES = ("reset", "update", "candidate")
_FEW_ROWS = 64  # An accelerator's matmul takes as long for fewer, so packing them saves nothing.


class GruEncoder(Encoder):
    """The paper's question encoder, in the shape of skip-thoughts.

    Attributes:
        packed: skip the padding, where that pays. The result is the same.
    """

    shares_work: ClassVar[bool] = True

    embedding_size: Size = 620
    size: Size = 2400
    dropout: Rate = 0.25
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
        packs = self.packed and (for_cpu() or len(tokens) > _FEW_ROWS)
        return (packed_gru if packs else plain_gru)(weights, jnp.asarray(tokens), held)

    def encode_many(self, tokens: Int[Array, "batch t"]) -> Float[Array, "batch size"]:
        return self(tokens, many=True)

    @nn.nowrap
    def portable(self) -> Encoder:
        return self.clone(packed=False)
