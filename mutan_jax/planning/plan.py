"""An estimate of a training step on a slice, from the real step and the real placement. Nothing runs."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxlib import xla_client

from mutan_jax.aliases import Report, Settings
from mutan_jax.config import ConfigLike, parse_config
from mutan_jax.data.sampler import batch_rows
from mutan_jax.features.resident import row_bytes
from mutan_jax.fusion.costs import count_values
from mutan_jax.nn.backend import as_for_an_accelerator
from mutan_jax.parallel import devices
from mutan_jax.parallel.devices import BATCH_AXIS
from mutan_jax.planning.chips import HOST_GB_PER_S, Chip, parse_chips
from mutan_jax.planning.counting import Counter
from mutan_jax.planning.made_up import MadeUpTraining
from mutan_jax.storage.paths import PathLike
from mutan_jax.tasks import open_data_sets, start_training
from mutan_jax.training.blocks import Blocks
from mutan_jax.training.config import Config
from mutan_jax.training.parallel import ParallelStep
from mutan_jax.training.residency import Memory, abstract_inputs, choose_residency, step_bytes
from mutan_jax.training.task import Trainable

_STEPS_ROUTED = 200  # For the mean of what is fed.


def plan(
    config: ConfigLike,
    chips: str,
    data: PathLike | Sequence[PathLike] | None = None,
    overrides: Settings | None = None,
) -> Report:
    """Returns a chip's memory, the resident share of the features, and lower bounds on the times of a step.

    Args:
        config: a preset's name, a Python file with a `get_config()`, or a config.
        chips: their type and their number, such as `v5e-32` or `h100-8`.
        data: as for `train`. Without it, the sizes are those of VQA v2 or of COCO.
        overrides: changes to the config by dotted key.
    """
    chip, count = parse_chips(chips)
    with as_for_an_accelerator():
        parsed = parse_config(config, overrides)
        parsed = dataclasses.replace(parsed, dtype=parsed.compute_dtype)
        task: Any = start_training(parsed, open_data_sets(parsed, data)) if data else MadeUpTraining(parsed)
        step = ParallelStep(
            task, parsed, simulated_mesh(count), parsed.optimizer.build_schedule(1000, parsed.batch_size)
        )
        memory, host = Memory(chip.memory_gb * 1e9, bool(chip.matrix_unit)), slice(0, min(count, chip.per_host))
        blocks, validation = choose_residency(task, parsed, step, memory, host)
        counted, fed = _counted(step, blocks, chip), _fed_bytes(task, parsed, blocks)
        rows = blocks.placement.size + blocks.spare_rows + (validation.size if validation else 0)
        held = step_bytes(step, blocks, table_rows=1) + rows * row_bytes(task.store.shape, memory.tiled)

    ring = chip.ring_gb_per_s if count <= chip.per_host else min(chip.ring_gb_per_s, chip.between_hosts_gb_per_s)
    times = {
        "arithmetic": (counted.flops / chip.bfloat16_tflops + counted.float32_flops / chip.float32_tflops) / 1e9,
        "network": counted.sent_bytes / ring / 1e6,
        "input": fed / HOST_GB_PER_S / 1e6,
    }
    # The optimiser reads and writes its share of the state.
    traffic = counted.memory_bytes + 2 * 4 * count_values(step.saved) / (1 if parsed.parallel == "pmap" else count)
    return {f"{name}_ms": time for name, time in times.items()} | {
        "step_ms": sum(times.values()),
        "memory_traffic_ms": traffic / chip.memory_gb_per_s / 1e6,
        "limit": "memory" if held > memory.limit else max(times, key=times.__getitem__),
        "memory_gb": held / 1e9,
        "resident": blocks.placement.resident,
        "validation_resident": validation is not None,
        "rows": blocks.capacity,
        "padded_rows": blocks.capacity - parsed.batch_size / count,
        "dtype": parsed.dtype,
        "estimate": True,
    }


def simulated_mesh(count: int) -> Any:
    """These CPU devices are apart from JAX's own, so there may be any number, at any time."""
    client: Any = xla_client.make_cpu_client(num_devices=count)
    return devices.mesh_of(client.devices())


def _counted(step: ParallelStep, blocks: Blocks, chip: Chip) -> Counter:
    """Follows one step on the first host's chip that has the most words."""
    state = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.sharding.shard_shape(x.shape), x.dtype), step.template)
    inputs = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), abstract_inputs(step, blocks))
    bounds = np.int32(0), np.int32(1)
    jaxpr = jax.make_jaxpr(step.on_device, axis_env=[(BATCH_AXIS, step.mesh.size)])(state, inputs, *bounds)
    tokens = max(blocks.block(0, 1)["tokens"], key=np.count_nonzero)
    known = state, inputs._replace(block=inputs.block | {"tokens": tokens}), bounds
    counter = Counter(step.mesh.size, chip.matrix_unit)
    counter.follow(jaxpr, [None if isinstance(x, jax.ShapeDtypeStruct) else x for x in jax.tree.leaves(known)])
    return counter


def _fed_bytes(task: Trainable, config: Config, blocks: Blocks) -> float:
    """Returns what the first host sends in a mean step, with the features that are over capacity or not resident."""
    block = blocks.block(0, 1)
    staged = block.pop("staged")
    batches = (
        batch_rows(config.seed, step, config.batch_size, len(task.feature_rows)) for step in range(_STEPS_ROUTED)
    )
    width = np.mean([blocks.staged_width(blocks.placement.route(examples, blocks.capacity)) for examples in batches])
    return sum(x.nbytes for x in block.values()) / blocks.steps + float(width) * len(staged) * row_bytes(
        task.store.shape
    )
