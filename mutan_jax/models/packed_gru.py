"""The GRU's fast schedule, which does no work on padding.

A question's first word needs no recurrent matmul, so all first words go at once. The other words are laid end to
end and cut into `lanes` equal pieces, which advance together (McNaughton's wrap-around rule). A question that is cut
starts at the head of one lane and ends at the tail of the lane before; no question is longer than a lane, so the two
parts never overlap in time. Every step thus has the same width, next to no slot is idle, and the number of steps is
a run-time value: one compiled program serves every mix of lengths.

Only the matmul with the state happens step by step. Steps are grouped into blocks: the words' projections before
a block's steps, and the gradients of the weights after them, are each one large matmul.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import einops
import jax
import jax.numpy as jnp
from flax import struct
from jax import lax
from jaxtyping import Array, Float, Int, PyTree

from mutan_jax.models.blocks import in_blocks, take_rows
from mutan_jax.models.gru import (
    Gates,
    Masks,
    Weights,
    cell,
    input_projections,
    masked,
    plain_gru,
    right_padded,
    state_projections,
    zero_state,
)
from mutan_jax.nn.collectives import varying_like
from mutan_jax.nn.derivatives import FastGradient
from mutan_jax.nn.precision import matmul, matmul_transposed

_BLOCK_SLOTS = 512  # From about here on, a larger matmul is no faster.


@struct.dataclass
class Schedule:
    """The word that each slot reads: step s is slots s * lanes onwards. An idle slot's row is past the batch's end."""

    rows: Int[Array, "slots"]
    tokens: Int[Array, "slots"]
    steps: Int[Array, ""]
    lanes: int = struct.field(pytree_node=False)


class _Tape(NamedTuple):
    """What the cell was given at each slot."""

    gates: Gates
    previous: Float[Array, "slots h"]


type _Inputs = tuple[Weights, Float[Array, "b h"]]  # With the state after the first word.
type _Constants = tuple[Masks, Int[Array, "b t"]]  # With the later words.


def packed_gru(weights: Weights, tokens: Int[Array, "b t"], masks: Masks) -> Float[Array, "b h"]:
    """Equals `plain_gru` in value, and in its derivatives with respect to `weights`."""
    tokens, zero = right_padded(tokens), zero_state(masks)
    first = cell(Gates.of(input_projections(weights, tokens[:, 0], masks.input), [zero] * 3), zero)
    h = jnp.where(tokens[:, :1] != 0, first, zero)
    if tokens.shape[1] == 1:
        return h
    arguments = (weights, h), (masks, tokens[:, 1:])
    return _later_words(*varying_like(arguments, arguments))


def plan(tokens: Int[Array, "b t"], lanes: int) -> Schedule:
    """Spreads right-padded rows of words over the fewest possible steps."""
    batch, width = tokens.shape
    lengths = (tokens != 0).sum(axis=1)
    ends = jnp.cumsum(lengths)
    steps = jnp.maximum(lengths.max(), -(-ends[-1] // lanes))
    step = jnp.arange(max(width, math.ceil(batch * width / lanes)))[:, None]
    lane_start = jnp.arange(lanes) * steps
    rows = jnp.where(step < steps, jnp.searchsorted(ends, lane_start + step, side="right"), batch)
    start, end = take_rows((ends - lengths, ends), rows)
    read_in_next_lane = jnp.maximum(end - (lane_start + steps), 0)
    positions = read_in_next_lane + lane_start + step - jnp.maximum(start, lane_start)
    return Schedule(rows.ravel(), tokens.at[rows, positions].get(mode="fill", fill_value=0).ravel(), steps, lanes)


def _lanes_for(batch: int) -> int:
    """A batch's longest question is about three times its mean, so more lanes than this would often idle."""
    lanes = math.ceil(0.3 * batch)
    return lanes if lanes < 8 else lanes + -lanes % 8


def _plain(inputs: _Inputs, constants: _Constants) -> Array:
    (weights, h), (masks, tokens) = inputs, constants
    return plain_gru(weights, tokens, masks, h)


def _forward(inputs: _Inputs, constants: _Constants) -> tuple[Array, tuple[Schedule, _Tape]]:
    (weights, h), (masks, tokens) = inputs, constants
    schedule = plan(tokens, _lanes_for(len(tokens)))

    def step(h: Array, slots: tuple[Array, list[Array]]) -> tuple[Array, _Tape]:
        rows, from_word = slots
        previous = take_rows(h, rows)
        gates = Gates.of(from_word, state_projections(weights, previous, take_rows(masks.state, rows)))
        return h.at[rows].set(cell(gates, previous), mode="drop"), _Tape(gates, previous)

    def block(start: Array, size: int, carry: tuple[Array, _Tape]) -> tuple[Array, _Tape]:
        h, tape = carry
        rows, tokens = _get((schedule.rows, schedule.tokens), start, size)
        from_word = input_projections(weights, tokens, take_rows(masks.input, rows))
        h, recorded = _over_steps(schedule, step, h, (rows, from_word))
        return h, jax.tree.map(lambda x, new: lax.dynamic_update_slice_in_dim(x, new, start, 0), tape, recorded)

    shape = len(schedule.rows), h.shape[1]
    blank = _Tape(Gates(*(lax.empty(shape, h.dtype) for _ in Gates._fields)), lax.empty(shape, h.dtype))
    h, tape = _over_blocks(schedule, block, (h, varying_like(blank, h)))
    return h, (schedule, tape)


def _backward(inputs: _Inputs, constants: _Constants, saved: tuple[Schedule, _Tape], d_h: Array) -> _Inputs:
    (weights, _), (masks, _), (schedule, tape) = inputs, constants, saved
    to_words, to_state = jax.tree.map(matmul_transposed, (weights.input, weights.state))

    def step(d_h: Array, slots: tuple[Array, _Tape]) -> tuple[Array, Gates]:
        rows, recorded = slots
        d_gates, d_previous = jax.vjp(cell, *recorded)[1](d_h.at[rows].get(mode="fill", fill_value=0))
        d_previous += _input_gradient(d_gates.with_state(), to_state, take_rows(masks.state, rows))
        return d_h.at[rows].set(d_previous, mode="drop"), d_gates

    def block(start: Array, size: int, carry: tuple[Array, Weights]) -> tuple[Array, Weights]:
        d_h, total = carry
        rows, tokens, recorded = _get((schedule.rows, schedule.tokens, tape), start, size)
        d_h, d_gates = _over_steps(schedule, step, d_h, (rows, recorded), reverse=True)
        held, d_from_word = take_rows(masks, rows), d_gates.with_word()
        d_words = _input_gradient(d_from_word, to_words, held.input)
        return d_h, Weights(
            embedding=total.embedding.at[tokens].add(d_words.astype(total.embedding.dtype)),
            input=_add_kernel_gradients(
                total.input, masked(take_rows(weights.embedding, tokens), held.input), d_from_word
            ),
            bias=[bias + d.sum(axis=0, dtype=bias.dtype) for bias, d in zip(total.bias, d_from_word, strict=True)],
            state=_add_kernel_gradients(total.state, masked(recorded.previous, held.state), d_gates.with_state()),
        )

    zeros = jax.tree.map(lambda weight: jnp.zeros_like(weight, d_h.dtype), weights)
    d_h, total = _over_blocks(schedule, block, (d_h, zeros), reverse=True)
    return jax.tree.map(lambda d, weight: d.astype(weight.dtype), total, weights), d_h


_later_words = FastGradient(_plain, _forward, _backward)


def _input_gradient(d_projections: Sequence[Array], back: Sequence[Callable], masks: Sequence[Array]) -> Array:
    reset, update, candidate = (m * through(d) for d, through, m in zip(d_projections, back, masks, strict=True))
    return reset + update + candidate


def _add_kernel_gradients(
    totals: Sequence[Array], inputs: Sequence[Array], d_projections: Sequence[Array]
) -> list[Array]:
    return [total + matmul(x.T, d.astype(x.dtype)) for total, x, d in zip(totals, inputs, d_projections, strict=True)]


def _over_blocks[Carry](
    schedule: Schedule, body: Callable[[Array, int, Carry], Carry], carry: Carry, reverse: bool = False
) -> Carry:
    """Calls `body(start, size, carry)` on large blocks of slots, and then on each step that is left over."""
    lanes, used = schedule.lanes, schedule.steps * schedule.lanes

    def block(done: Array, size: int, carry: Carry) -> Carry:
        return body(used - done - size if reverse else done, size, carry)

    large = min(_BLOCK_SLOTS // lanes * lanes, len(schedule.rows))
    return in_blocks(used, large, lanes, block, carry)


def _over_steps(
    schedule: Schedule, step: Callable, carry: Array, slots: PyTree, reverse: bool = False
) -> tuple[Array, PyTree]:
    """Scans a block, one step's lanes at a time."""
    by_step = jax.tree.map(lambda x: einops.rearrange(x, "(s l) ... -> s l ...", l=schedule.lanes), slots)
    carry, outputs = lax.scan(step, carry, by_step, reverse=reverse)
    return carry, jax.tree.map(lambda x: einops.rearrange(x, "s l ... -> (s l) ..."), outputs)


def _get(tree: PyTree, start: Array, size: int) -> PyTree:
    return jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, start, size), tree)
