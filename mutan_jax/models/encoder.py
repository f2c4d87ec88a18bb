"""What all text encoders share."""

from typing import ClassVar

import flax.linen as nn
from jaxtyping import Array, Float, Int


class Encoder(nn.Module):
    """Maps `(tokens, keys)`, word ids that are padded on the right with 0, to one vector per sentence.

    Its word vectors are the parameter `embedding`.

    Attributes:
        words: the number of word ids, padding's included.
    """

    words: int
    shares_work: ClassVar[bool] = False  # Whether `encode_many` gains from thousands of sentences at once.

    def encode_many(self, tokens: Int[Array, "batch t"]) -> Float[Array, "batch size"]:
        """Is for evaluation, and needs neither dropout nor a gradient."""
        return self(tokens)

    @nn.nowrap
    def portable(self) -> Encoder:
        """Returns the same encoder, in a form that `jax.export` takes for any size of batch."""
        return self
