"""What the GRU's fast schedules share: a loop over a number of rows that is known only at run time."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PyTree


def in_blocks[Carry](
    count: Array, large: int, small: int, body: Callable[[Array, int, Carry], Carry], carry: Carry
) -> Carry:
    """Calls `body(start, size, carry)` on `large` blocks, and then on `small` ones, whose last may pass `count`."""

    def run(size: int, state: tuple[Array, Carry]) -> tuple[Array, Carry]:
        return lax.while_loop(
            lambda state: state[0] + size - small < count,
            lambda state: (state[0] + size, body(state[0], size, state[1])),
            state,
        )

    state = jnp.zeros_like(count), carry
    if large > small:
        state = run(large, state)
    return run(small, state)[1]


def take_rows(tree: PyTree, rows: Array) -> PyTree:
    """A row past the end reads the last."""
    return jax.tree.map(lambda x: jnp.take(x, rows, axis=0, mode="clip"), tree)
