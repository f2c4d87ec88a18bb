"""The skip-thoughts GRU with variational dropout: the cell, and its plain schedule.

Axes: b batch, t words, e embedding, h state, and g the three gates, in the order reset, update, candidate.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


class Weights(NamedTuple):
    input: Float[Array, "3 e h"]
    bias: Float[Array, "3 h"]
    state: Float[Array, "3 h h"]


class Masks(NamedTuple):
    """The six dropout masks, scaled. A question keeps its own over all its words."""

    input: Float[Array, "3 batch e"]
    state: Float[Array, "3 batch h"]


def zero_state(masks: Masks) -> Float[Array, "batch h"]:
    """The state is never narrower than float32, whatever the type of the products."""
    return jnp.zeros_like(masks.state[0], jnp.promote_types(masks.state.dtype, jnp.float32))


def project_words(weights: Weights, masked_words: Float[Array, "3 b e"]) -> Float[Array, "3 b h"]:
    return masked_words @ weights.input + weights.bias[:, None]


def cell(from_input: Float[Array, "3 b h"], from_state: Float[Array, "3 b h"], h: Float[Array, "b h"]) -> Array:
    """Returns the next state, given each gate's product with the word and with the state."""
    x, u = from_input.astype(h.dtype), from_state.astype(h.dtype)
    reset = jax.nn.sigmoid(x[0] + u[0])
    update = jax.nn.sigmoid(x[1] + u[1])
    candidate = jnp.tanh(x[2] + reset * u[2])
    return (1 - update) * candidate + update * h


def plain_gru(
    weights: Weights, words: Float[Array, "batch t e"], lengths: Int[Array, "batch"], masks: Masks
) -> Float[Array, "batch h"]:
    """Returns the state after each row's last word, by a scan over all positions. This is the definition."""

    def step(h: Array, position: Array) -> tuple[Array, None]:
        from_input = project_words(weights, masks.input * words[:, position])
        from_state = (masks.state * h.astype(words.dtype)) @ weights.state
        return jnp.where((position < lengths)[:, None], cell(from_input, from_state, h), h), None

    return jax.lax.scan(step, zero_state(masks), jnp.arange(words.shape[1]))[0]
