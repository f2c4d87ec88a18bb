"""How much of the features stays on the devices: what the compiled step leaves free, training's first."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec
from jax.typing import DTypeLike

from mutan_jax.features.placement import Placement
from mutan_jax.features.resident import row_bytes
from mutan_jax.features.shards import DTYPE
from mutan_jax.fusion.costs import count_values
from mutan_jax.parallel import hosts
from mutan_jax.parallel.devices import BATCH_AXIS
from mutan_jax.training.blocks import Blocks
from mutan_jax.training.config import Config
from mutan_jax.training.parallel import HostStats, ParallelStep, StepInputs
from mutan_jax.training.task import Trainable

_USABLE = 0.95  # The rest of a device's memory is for fragmentation, and the programs themselves.


class Memory(NamedTuple):
    limit: float  # Of one device, in bytes. It is 0 on a CPU, where the page cache holds the features already.
    tiled: bool

    @classmethod
    def at_hand(cls) -> Memory:
        device = jax.local_devices()[0]
        limit = (device.memory_stats() or {}).get("bytes_limit", 0)
        return cls(min(hosts.gather(limit)), device.platform == "tpu")


class Residency(NamedTuple):
    blocks: Blocks
    validation: Placement | None  # It is resident whole, or not at all.


def choose_residency(task: Trainable, config: Config, step: ParallelStep, memory: Memory, own: slice) -> Residency:
    """Each device holds all of training's features if that leaves room for validation's: no row is then padded."""
    count, size = step.mesh.size, row_bytes(task.store.shape, memory.tiled)
    train, val = task.feature_rows, task.val_feature_rows
    images = len(np.unique(train))
    val_placement = Placement.of(val, count, len(val)) if len(val) else None
    val_rows = val_placement.size if val_placement else 0

    if config.features_gb >= 0:
        room = int(config.features_gb * 1e9 / size)
    elif (images + val_rows) * size < memory.limit / 10 or not memory.limit:
        room = int(memory.limit / 10 / size)  # Too little to be worth compiling the step a second time.
    else:
        sharded = Blocks(task, config, Placement.of(train, count, images), own)
        held_best = 4 * count_values(step.saved["variables"])
        needed = step_bytes(step, sharded, table_rows=1) + held_best
        room = max(0, int((_USABLE * memory.limit - needed) / size) - sharded.spare_rows)

    replicate = images + val_rows <= room or (count == 1 and images <= room)
    placement = Placement.of(train, count, room, replicate)
    if val_placement and placement.size + val_rows > room:
        val_placement = Placement.of(val, count, max(0, room - placement.size))
    fits = val_placement is not None and val_placement.resident == 1
    return Residency(Blocks(task, config, placement, own), val_placement if fits else None)


def abstract_inputs(step: ParallelStep, blocks: Blocks, table_rows: int | None = None) -> StepInputs:
    block = blocks.block(0, 1)
    table_shape = table_rows or blocks.placement.size + blocks.spare_rows, *block.pop("staged").shape[2:]
    del block["staged_rows"]

    def for_all(shape: tuple[int, ...], dtype: DTypeLike) -> Any:
        sharding = NamedSharding(step.mesh, PartitionSpec(BATCH_AXIS))
        return jax.ShapeDtypeStruct((step.mesh.size, *shape), dtype, sharding=sharding)

    table = for_all(table_shape, DTYPE) if blocks.placement.size else None
    arrays = {name: for_all(x.shape[1:], x.dtype) for name, x in block.items()}
    return StepInputs(table, arrays, for_all((len(HostStats._fields),), np.float32))


def traced_step(step: ParallelStep, blocks: Blocks, table_rows: int | None = None) -> Any:
    return step.jitted.trace(step.template, abstract_inputs(step, blocks, table_rows), np.int32(0), np.int32(1))


def step_bytes(step: ParallelStep, blocks: Blocks, table_rows: int | None = None) -> int:
    """Returns what the compiled step needs of a device."""
    held = traced_step(step, blocks, table_rows).lower().compile().memory_analysis()
    return held.argument_size_in_bytes + held.temp_size_in_bytes + held.output_size_in_bytes - held.alias_size_in_bytes
