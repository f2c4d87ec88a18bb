"""Summing word vectors where they are stored, so that the sums cross the network and the table does not."""

import math

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int

from mutan_jax.nn.collectives import all_gather


@struct.dataclass
class ShardedTable:
    """One device's equal part of a flattened table, whose rows have `width` entries. It may start within a row."""

    shard: Float[Array, "entries"]
    width: int = struct.field(pytree_node=False)
    axis_name: str = struct.field(pytree_node=False)

    def weighted_sums(self, tokens: Int[Array, "b t"], weights: Float[Array, "b t"]) -> Float[Array, "b width"]:
        """Is `einsum("bt,bte->be", weights, table[tokens])`. The shard's gradient is that of all devices' rows."""
        words, vectors = self._rows()
        tokens, weights = all_gather(tokens, self.axis_name), all_gather(weights, self.axis_name)
        counts = jnp.where(tokens[..., None] == words, weights[..., None], 0).sum(axis=1)
        return jax.lax.psum_scatter(counts @ vectors, self.axis_name, tiled=True)

    def _rows(self) -> tuple[Int[Array, "rows"], Float[Array, "rows width"]]:
        """Returns the words that the shard touches, and their vectors with zeros for what other devices hold."""
        device = jax.lax.axis_index(self.axis_name)
        whole_rows, rest = divmod(len(self.shard), self.width)  # Apart, as a place in the table may pass int32.
        first, offset = device * whole_rows + device * rest // self.width, device * rest % self.width
        count = math.ceil(len(self.shard) / self.width) + 1
        blank = jnp.zeros(count * self.width, self.shard.dtype)
        vectors = jax.lax.dynamic_update_slice(blank, self.shard, (offset,))
        return first + jnp.arange(count), vectors.reshape(count, self.width)
