"""When `fsdp` leaves the word vectors sharded through a step, in place of gathering them."""

from typing import Any

from jaxtyping import PyTree

from mutan_jax.nn.sharded_table import ShardedTable
from mutan_jax.parallel.devices import BATCH_AXIS
from mutan_jax.training.config import Config

_FLOPS_PER_BYTE = 1000  # About what an H100 multiplies in TF32 while it sends a byte. A v5e does twice that.


def with_sharded_table(params: PyTree, shapes: PyTree, config: Config, rows: int, devices: int) -> PyTree:
    """Takes shards of parameters of these `shapes`, and marks that of the word vectors if it is to stay one.

    `rows` are those of all devices, with their padding.
    """
    section = config.encoder
    if not section or config.reads_each_word or not getattr(section.KINDS[section.kind], "takes_sharded_table", False):
        return params
    words, width = shapes["encoder"]["embedding"].shape
    # For each column: a float32 per row, not per word, is sent each way, at the cost of two matmuls.
    bytes_saved, flops_added = 8 * (words - rows), 4 * rows * words / devices
    if flops_added > _FLOPS_PER_BYTE * bytes_saved:
        return params
    table = ShardedTable(params["encoder"]["embedding"], width, BATCH_AXIS)
    return params | {"encoder": params["encoder"] | {"embedding": table}}


def is_sharded_table(node: Any) -> bool:
    return isinstance(node, ShardedTable)
