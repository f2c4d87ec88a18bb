"""m-CNN (Ma, Lu, Shang and Li, 2015): three gated convolutions with max-pooling over a sentence, and an MLP.

The layer that the image joins is linear in a window of text and in the image. So each of the two parts is computed
once per item, and only their sum and the layers above it once per pair.
"""

import functools
import math
from typing import Literal, get_args

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, Key

from mutan_jax.errors import unknown
from mutan_jax.models.matcher import Matcher
from mutan_jax.models.mcnn_layers import WINDOW, hidden_layer, pair_scores, pooled_convolution, through
from mutan_jax.nn.dropout import Dropout, Keys
from mutan_jax.nn.fields import Rate, Size

Level = Literal["wd", "phs", "phl", "st"]  # The image joins the first, second or third convolution, or the MLP.
LEVELS = get_args(Level)


class Mcnn(Matcher, kw_only=True):
    """The m-CNN in which the image joins at `level`: words, short phrases, long phrases or the whole sentence.

    Attributes:
        words: the number of word ids, padding's included.
        max_words: the length that sentences are padded to.
        dropout: the rate in the MLP's hidden layer. A caption keeps its mask over all the images that it meets.
        image_dropout: the rate on the image features.
    """

    words: int
    level: Level = "st"
    max_words: int = 30
    embedding_size: Size = 50
    image_size: Size = 256
    conv1_size: Size = 200
    conv2_size: Size = 300
    conv3_size: Size = 300
    hidden_size: Size = 400
    dropout: Rate = 0.1
    image_dropout: Rate = 0.0

    def setup(self) -> None:
        if self.level not in LEVELS:
            raise unknown("level", self.level, LEVELS)
        self.embedding = self._weight("embedding", nn.initializers.normal(1.0), self.words, self.embedding_size)
        he, layers = nn.initializers.he_normal(), []
        sizes = self.embedding_size, self.conv1_size, self.conv2_size, self.conv3_size, self.hidden_size
        positions = self.max_words
        for name, inputs, outputs in zip(("conv1", "conv2", "conv3", "hidden"), sizes, sizes[1:], strict=False):
            init = {"conv1": _same_at_each_tap, "hidden": he}.get(name, _near_a_moving_average)
            kernel = self._weight(f"{name}_kernel", init, positions if name == "hidden" else WINDOW, inputs, outputs)
            positions = max(1, math.ceil((positions - WINDOW + 1) / 2))
            layer = hidden_layer if name == "hidden" else functools.partial(pooled_convolution, positions=positions)
            bias = self._weight(f"{name}_bias", nn.initializers.zeros, outputs)
            layers.append(functools.partial(layer, kernel=kernel, bias=bias))
        join = LEVELS.index(self.level)
        self.below, self.joined, self.above = layers[:join], layers[join], layers[join + 1 :]
        self.image_projection = nn.Dense(self.image_size, dtype=self.dtype, kernel_init=he)
        self.image_kernel = self._weight("image_kernel", he, self.image_size, sizes[join + 1])
        self.readout = self.param("readout", nn.initializers.normal(self.hidden_size**-0.5), (self.hidden_size,))
        self.readout_bias = self.param("readout_bias", nn.initializers.zeros, ())
        self.on_image, self.on_hidden = Dropout(self.image_dropout), Dropout(self.dropout)

    def encode_text(self, tokens: Int[Array, "batch t"], keys: Keys = None) -> Float[Array, "batch p c"]:
        """Returns the text's part of the layer that the image joins."""
        if tokens.shape[1] > self.max_words:
            raise ValueError(f"The model takes up to {self.max_words} words, not {tokens.shape[1]}.")
        vectors = jnp.where(tokens[..., None] != 0, jnp.take(self.embedding, tokens, axis=0), 0)
        sentence = jnp.unstack(vectors, axis=1)
        return jnp.stack(self.joined(through(self.below, sentence)), axis=1)

    def encode_image(self, features: Float[Array, "batch *regions d"], keys: Keys = None) -> Float[Array, "batch c"]:
        """Returns the image's part of the layer that it joins. Any regions are averaged."""
        pooled = self.pooled(features)
        return jax.nn.relu(self.image_projection(self.on_image(self.normalized(pooled), keys))) @ self.image_kernel

    def scores(self, text: Array, image: Array, keys: Keys = None) -> Float[Array, "captions images"]:
        readout = self.on_hidden(jnp.broadcast_to(self.readout, (len(text), self.hidden_size)), keys)
        return pair_scores(self.above, text.astype(self.dtype), image.astype(self.dtype), readout) + self.readout_bias

    def _weight(self, name: str, init: nn.initializers.Initializer, *shape: int) -> Array:
        return self.param(name, init, shape, jnp.float32).astype(self.dtype)


# With these two, the network starts out close to a bag of words, and need not learn each word at each position.
def _same_at_each_tap(key: Key[Array, ""], shape: tuple[int, ...], dtype: DTypeLike = jnp.float32) -> Array:
    return jnp.broadcast_to(nn.initializers.he_normal()(key, shape, dtype)[:1], shape)


def _near_a_moving_average(key: Key[Array, ""], shape: tuple[int, ...], dtype: DTypeLike = jnp.float32) -> Array:
    return jnp.eye(shape[1], shape[2], dtype=dtype) / WINDOW + 0.2 * nn.initializers.he_normal()(key, shape, dtype)
