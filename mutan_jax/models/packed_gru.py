"""The GRU's fast schedule, which does no work on padding.

A question's first word needs no recurrent product, so all first words go at once. The other words are laid end to
end and cut into `lanes` equal pieces, which advance together (McNaughton's wrap-around rule). A question that is cut
starts at the head of one lane and ends at the tail of the lane before; no question is longer than a lane, so the two
parts never overlap in time. Every step thus has the same width, next to no slot is idle, and the number of steps is
a run-time value: one compiled program serves every mix of lengths.

Only the product with the state happens step by step. The words' projections before the loop, and all gradients of
the weights after it, are products over blocks of many steps.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from mutan_jax.models.gru import Masks, Weights, cell, project_words, zero_state

Carry = TypeVar("Carry")

# Any number of steps is covered exactly by a few blocks of these sizes.
_BLOCK_STEPS = (16, 4, 1)


@struct.dataclass
class Schedule:
    """The word that each slot reads: step s is slots s * lanes onwards. An idle slot's row is past the batch's end."""

    rows: Int[Array, "slots"]
    positions: Int[Array, "slots"]
    steps: Int[Array, ""]
    lanes: int = struct.field(pytree_node=False)


class _Tape(NamedTuple):
    """Per slot, what the cell was given. The backward pass overwrites the first two with their gradients."""

    gates: Float[Array, "3 slots h"]  # The word's products; for reset and update, with the state's added.
    candidate: Float[Array, "1 slots h"]  # The state's product for the candidate, which the reset gate scales.
    previous: Float[Array, "1 slots h"]


def packed_gru(
    weights: Weights,
    words: Float[Array, "batch t e"],
    lengths: Int[Array, "batch"],
    masks: Masks,
    lanes: int | None = None,
) -> Float[Array, "batch h"]:
    """Equals `plain_gru` in value, and in its gradient with respect to `weights` and `words`."""
    batch, width, _ = words.shape
    from_input, zero = project_words(weights, masks.input * words[:, 0]), zero_state(masks)
    h = jnp.where(lengths[:, None] > 0, cell(from_input, jnp.zeros_like(from_input), zero), zero)
    if width == 1:
        return h
    return _later_words(weights, words, h, masks, plan(lengths, width, lanes or _lanes_for(batch)))


def plan(lengths: Int[Array, "batch"], width: int, lanes: int) -> Schedule:
    later = jnp.maximum(lengths - 1, 0)
    ends = jnp.cumsum(later)
    steps = jnp.maximum(later.max(), -(-ends[-1] // lanes))
    max_steps = max(width - 1, -(-len(lengths) * (width - 1) // lanes))
    step, lane_start = jnp.arange(max_steps)[:, None], jnp.arange(lanes) * steps
    rows = jnp.where(step < steps, jnp.searchsorted(ends, lane_start + step, side="right"), len(lengths))
    start, end = _take(ends - later, rows), _take(ends, rows)
    read_in_next_lane = jnp.maximum(end - (lane_start + steps), 0)
    positions = 1 + read_in_next_lane + lane_start + step - jnp.maximum(start, lane_start)
    return Schedule(rows.ravel(), positions.ravel(), steps, lanes)


def _lanes_for(batch: int) -> int:
    """A batch's longest question is about three times its mean, so more lanes than a third of it would idle."""
    return max(1, batch // 4) if batch < 32 else 8 * math.ceil(batch / 32)


def _forward(
    weights: Weights, words: Array, h: Array, masks: Masks, schedule: Schedule
) -> tuple[Array, tuple[Weights, Array, Masks, Schedule, _Tape]]:
    lanes = schedule.lanes

    def project(start: Array, size: int, gates: Array) -> Array:
        return _put(gates, project_words(weights, _masked_words(words, masks, schedule, start, size)), start)

    def step(index: Array, carry: tuple[Array, _Tape]) -> tuple[Array, _Tape]:
        h, tape = carry
        start = index * lanes
        rows = _get(schedule.rows, start, lanes)
        previous = _take(h, rows)
        from_state = (_take(masks.state, rows, 1) * previous.astype(words.dtype)) @ weights.state
        gates, candidate = _get(tape.gates, start, lanes).at[:2].add(from_state[:2]), from_state[2:]
        tape = _Tape(*(_put(*pair, start) for pair in zip(tape, (gates, candidate, previous[None]), strict=True)))
        return h.at[rows].set(_replay(*(_get(x, start, lanes) for x in tape)), mode="drop"), tape

    def blank(count: int, dtype: DTypeLike) -> Array:
        return lax.empty((count, len(schedule.rows), h.shape[1]), dtype)

    tape = _Tape(_over_blocks(schedule, project, blank(3, words.dtype)), blank(1, words.dtype), blank(1, h.dtype))
    h, tape = lax.fori_loop(0, schedule.steps, step, (h, tape))
    return h, (weights, words, masks, schedule, tape)


def _backward(
    saved: tuple[Weights, Array, Masks, Schedule, _Tape], d_h: Array
) -> tuple[Weights, Array, Array, None, None]:
    weights, words, masks, schedule, tape = saved
    lanes = schedule.lanes

    def step(index: Array, carry: tuple[Array, _Tape]) -> tuple[Array, _Tape]:
        d_h, tape = carry
        start = (schedule.steps - 1 - index) * lanes
        rows = _get(schedule.rows, start, lanes)
        _, pull_back = jax.vjp(_replay, *(_get(x, start, lanes) for x in tape))
        d_gates, d_candidate, d_previous = pull_back(d_h.at[rows].get(mode="fill", fill_value=0))
        tape = _Tape(_put(tape.gates, d_gates, start), _put(tape.candidate, d_candidate, start), tape.previous)
        d_masked = jnp.einsum("gbh,gkh->gbk", _d_from_state(tape, start, lanes), weights.state)
        d_previous = d_previous[0] + (_take(masks.state, rows, 1) * d_masked).sum(axis=0)
        return d_h.at[rows].set(d_previous, mode="drop"), tape

    d_h, tape = lax.fori_loop(0, schedule.steps, step, (d_h, tape))

    def accumulate(start: Array, size: int, totals: tuple[Weights, Array]) -> tuple[Weights, Array]:
        d_weights, d_words = totals
        rows, positions = _get(schedule.rows, start, size), _get(schedule.positions, start, size)
        d_gates = _get(tape.gates, start, size)
        masked_states = _take(masks.state, rows, 1) * _get(tape.previous, start, size).astype(words.dtype)
        block = Weights(
            input=jnp.einsum("gbe,gbh->geh", _masked_words(words, masks, schedule, start, size), d_gates),
            bias=d_gates.sum(axis=1),
            state=jnp.einsum("gbk,gbh->gkh", masked_states, _d_from_state(tape, start, size)),
        )
        d_read = (_take(masks.input, rows, 1) * jnp.einsum("gbh,geh->gbe", d_gates, weights.input)).sum(axis=0)
        return jax.tree.map(jnp.add, d_weights, block), d_words.at[rows, positions].set(d_read, mode="drop")

    zeros = jax.tree.map(lambda weight: jnp.zeros_like(weight, d_h.dtype), weights)
    d_weights, d_words = _over_blocks(schedule, accumulate, (zeros, jnp.zeros_like(words)))
    return jax.tree.map(lambda d: d.astype(words.dtype), d_weights), d_words, d_h, None, None


@jax.custom_vjp
def _later_words(weights: Weights, words: Array, h: Array, masks: Masks, schedule: Schedule) -> Array:
    return _forward(weights, words, h, masks, schedule)[0]


_later_words.defvjp(_forward, _backward)


def _replay(gates: Array, candidate: Array, previous: Array) -> Array:
    """Runs the cell on slots of the tape."""
    return cell(gates, jnp.concatenate([jnp.zeros_like(gates[:2]), candidate]), previous[0])


def _d_from_state(tape: _Tape, start: Array, size: int) -> Array:
    return jnp.concatenate([_get(tape.gates, start, size)[:2], _get(tape.candidate, start, size)])


def _masked_words(words: Array, masks: Masks, schedule: Schedule, start: Array, size: int) -> Array:
    rows, positions = _get(schedule.rows, start, size), _get(schedule.positions, start, size)
    return _take(masks.input, rows, 1) * words.at[rows, positions].get(mode="clip")


def _over_blocks(schedule: Schedule, body: Callable[[Array, int, Carry], Carry], carry: Carry) -> Carry:
    """Calls `body(start, size, carry)` on blocks of slots that together are exactly the steps to be run."""
    start, end = jnp.zeros_like(schedule.steps), schedule.steps * schedule.lanes
    for size in [steps * schedule.lanes for steps in _BLOCK_STEPS if steps * schedule.lanes <= len(schedule.rows)]:
        start, carry = lax.while_loop(
            lambda state, size=size: state[0] + size <= end,
            lambda state, size=size: (state[0] + size, body(state[0], size, state[1])),
            (start, carry),
        )
    return carry


def _take(x: Array, rows: Array, axis: int = 0) -> Array:
    return jnp.take(x, rows, axis, mode="clip")


def _get(x: Array, start: Array, size: int) -> Array:
    """Reads consecutive slots of the schedule or the tape."""
    return lax.dynamic_slice_in_dim(x, start, size, axis=0 if x.ndim == 1 else 1)


def _put(x: Array, values: Array, start: Array) -> Array:
    return lax.dynamic_update_slice_in_dim(x, values, start, axis=1)
