"""The skip-thoughts GRU with variational dropout: the cell, and its plain schedule.

Axes: b batch, t words, e embedding, h state. Whatever comes in threes is in the order reset, update, candidate.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from mutan_jax.nn.collectives import varying_like
from mutan_jax.nn.precision import at_least_float32, matmul


class Weights(NamedTuple):
    embedding: Float[Array, "words e"]
    input: Sequence[Float[Array, "e h"]]
    bias: Sequence[Float[Array, "h"]]
    state: Sequence[Float[Array, "h h"]]


class Masks(NamedTuple):
    """The six dropout masks, scaled. A question keeps its own over all its words."""

    input: Sequence[Float[Array, "b e"]]
    state: Sequence[Float[Array, "b h"]]


class Gates(NamedTuple):
    """All that the matmuls hand to the cell."""

    reset: Float[Array, "b h"]
    update: Float[Array, "b h"]
    candidate_from_word: Float[Array, "b h"]
    candidate_from_state: Float[Array, "b h"]

    @classmethod
    def of(cls, from_word: Sequence[Array], from_state: Sequence[Array]) -> Gates:
        return cls(from_word[0] + from_state[0], from_word[1] + from_state[1], from_word[2], from_state[2])

    def with_word(self) -> tuple[Array, Array, Array]:
        return self.reset, self.update, self.candidate_from_word

    def with_state(self) -> tuple[Array, Array, Array]:
        return self.reset, self.update, self.candidate_from_state


def cell(gates: Gates, h: Float[Array, "b h"]) -> Float[Array, "b h"]:
    """Returns the next state. Unlike in Flax's cell, the state's projections have no bias."""
    reset, update, from_word, from_state = (gate.astype(h.dtype) for gate in gates)
    reset, update = jax.nn.sigmoid(reset), jax.nn.sigmoid(update)
    return (1 - update) * jnp.tanh(from_word + reset * from_state) + update * h


def input_projections(weights: Weights, tokens: Int[Array, "b"], masks: Sequence[Array]) -> list[Array]:
    gates = zip(masked(jnp.take(weights.embedding, tokens, axis=0), masks), weights.input, weights.bias, strict=True)
    return [matmul(x, kernel) + bias for x, kernel, bias in gates]


def state_projections(weights: Weights, h: Float[Array, "b h"], masks: Sequence[Array]) -> list[Array]:
    return [matmul(x, kernel) for x, kernel in zip(masked(h, masks), weights.state, strict=True)]


def masked(x: Array, masks: Sequence[Array]) -> list[Array]:
    """Returns each gate's view of `x`, in the type of the matmuls."""
    return [mask * x.astype(mask.dtype) for mask in masks]


def zero_state(masks: Masks) -> Float[Array, "b h"]:
    """The state is never narrower than float32, whatever the type of the matmuls."""
    return at_least_float32(jnp.zeros_like(masks.state[0]))


def right_padded(tokens: Int[Array, "b t"]) -> Int[Array, "b t"]:
    """Moves any padding behind the words, where the fast schedules expect it."""
    return jnp.take_along_axis(tokens, jnp.argsort(tokens == 0, axis=1, stable=True), axis=1)


def plain_gru(
    weights: Weights, tokens: Int[Array, "b t"], masks: Masks, start: Array | None = None
) -> Float[Array, "b h"]:
    """Returns the state after each row's last word, by a scan over all positions. This is the definition."""

    def step(h: Array, token: Array) -> tuple[Array, None]:
        gates = Gates.of(input_projections(weights, token, masks.input), state_projections(weights, h, masks.state))
        return jnp.where(token[:, None] != 0, cell(gates, h), h), None

    start = zero_state(masks) if start is None else start
    return jax.lax.scan(step, varying_like(start, (weights, tokens, masks)), tokens.T)[0]
