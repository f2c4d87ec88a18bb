"""The GRU's schedule without dropout, which reads each distinct prefix once. It has no gradient.

Sorted, the questions are a tree of prefixes: a run of adjacent rows is a node, whose state is kept in its first row. A
node's matmul with the state serves all its children, so a leaf needs none. A word's projection serves all its places.
"""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from mutan_jax.models.blocks import in_blocks, take_rows
from mutan_jax.models.gru import Gates, Weights, cell, input_projections, right_padded, state_projections
from mutan_jax.nn.collectives import varying_like
from mutan_jax.nn.precision import at_least_float32

_LARGE, _SMALL = 1024, 128  # Rows of a matmul: most go in blocks of the first size, and the rest in the second.


def prefix_gru(weights: Weights, tokens: Int[Array, "b t"]) -> Float[Array, "b h"]:
    """Equals `plain_gru` with masks of ones."""
    tokens, (batch, width), ones = right_padded(tokens), tokens.shape, [jnp.ones((), weights.state[0].dtype)] * 3
    large, small = _block_sizes(batch)
    order = jnp.lexsort(tokens.T[::-1])
    tokens = tokens[order]
    # Whether a row's first t words differ from those of the row above, for t from 0.
    differs = jnp.pad(jnp.cumsum(tokens != jnp.roll(tokens, 1, axis=0), axis=1) > 0, [(0, 0), (1, 0)]).at[0].set(True)
    from_word, places = _word_table(weights, tokens, ones)

    def level(t: Array, h: Array) -> Array:
        first_rows, is_child = _first_rows(differs[:, t]), differs[:, t + 1] & (tokens[:, t] != 0)
        is_parent = jnp.zeros(batch, bool).at[first_rows].max(is_child)
        parents, children = _listed(is_parent), _listed(is_child)
        parent_of = jnp.take(jnp.cumsum(is_parent)[first_rows] - 1, children, mode="fill", fill_value=2 * batch)

        def of_parents(start: Array, size: int, h: Array) -> Array:
            previous = take_rows(h, lax.dynamic_slice_in_dim(parents, start, size))
            from_state = state_projections(weights, previous, ones)
            first, stop = jnp.searchsorted(parent_of, jnp.stack([start, start + size]))

            def of_children(offset: Array, count: int, h: Array) -> Array:
                own = first + offset + jnp.arange(count)
                rows, parent = jnp.where(own < stop, take_rows(children, own), batch), take_rows(parent_of, own) - start
                place = take_rows(places[:, t], rows)
                gates = Gates.of(take_rows(from_word, place), take_rows(from_state, parent))
                return h.at[rows].set(cell(gates, take_rows(previous, parent)), mode="drop")

            return in_blocks(stop - first, small, small, of_children, h)

        return in_blocks(is_parent.sum(), large, small, of_parents, h)

    zero = at_least_float32(jnp.zeros((batch, len(weights.state[0])), ones[0].dtype))
    h = lax.fori_loop(0, width, level, varying_like(zero, (weights, tokens)))
    return h[_first_rows(differs[:, -1])[jnp.argsort(order)]]


def _word_table(
    weights: Weights, tokens: Int[Array, "b t"], ones: list[Array]
) -> tuple[list[Array], Int[Array, "b t"]]:
    """Returns the projections of the words that occur, and each token's row among them."""
    occurs = jnp.zeros(len(weights.embedding), bool).at[tokens].set(True)
    words, most = _listed(occurs), min(len(occurs), tokens.size)

    def block(start: Array, size: int, table: list[Array]) -> list[Array]:
        rows = start + jnp.arange(size)
        projections = input_projections(weights, jnp.minimum(words[rows], len(occurs) - 1), ones)
        return [column.at[rows].set(new, mode="drop") for column, new in zip(table, projections, strict=True)]

    blank = [at_least_float32(jnp.zeros((most, len(bias)), bias.dtype)) for bias in weights.bias]
    blank = varying_like(blank, (weights, tokens))
    return in_blocks(occurs.sum(), *_block_sizes(most), block, blank), (jnp.cumsum(occurs) - 1)[tokens]


def _block_sizes(rows: int) -> tuple[int, int]:
    return _LARGE if rows >= _LARGE else 0, min(_SMALL, rows)


def _first_rows(starts_a_run: Bool[Array, "b"]) -> Int[Array, "b"]:
    return lax.cummax(jnp.where(starts_a_run, jnp.arange(len(starts_a_run)), 0))


def _listed(flags: Bool[Array, "n"]) -> Int[Array, "n+block"]:
    """Returns the places of the flags, and then `n`, for long enough that any block fits."""
    return jnp.flatnonzero(flags, size=len(flags) + _LARGE, fill_value=len(flags))
