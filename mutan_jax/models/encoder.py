"""What all text encoders share."""

from typing import ClassVar

import flax.linen as nn
from jaxtyping import Array, Float, Int

from mutan_jax.errors import UserError
from mutan_jax.nn.dropout import Keys


class Encoder(nn.Module):
    """Maps `(tokens, keys)`, word ids that are padded on the right with 0, to one vector per sentence.

    Any word vectors of its own are the parameter `embedding`.

    Attributes:
        words: the number of word ids, padding's included.
    """

    words: int
    shares_work: ClassVar[bool] = False  # Whether `encode_many` gains from thousands of sentences at once.

    def encode_many(self, tokens: Int[Array, "batch t"]) -> Float[Array, "batch size"]:
        """Is for evaluation, and needs neither dropout nor a gradient."""
        return self(tokens)

    def encode_words(self, tokens: Int[Array, "batch t"], keys: Keys = None) -> Float[Array, "batch t size"]:
        """Returns a vector for each word."""
        raise UserError(f"A {type(self).__name__} gives no vector for each word. Choose the encoder bag or pretrained.")

    @nn.nowrap
    def portable(self) -> Encoder:
        """Returns the same encoder, in a form that `jax.export` takes for any size of batch."""
        return self
