"""A short job on made-up features, on the devices at hand: does it compute what one device does, and how fast."""

import dataclasses
import itertools
import math
import time
from typing import Any

import jax
import numpy as np

from mutan_jax.aliases import Report, Settings
from mutan_jax.config import ConfigLike, parse_config
from mutan_jax.errors import UserError
from mutan_jax.features.resident import row_bytes
from mutan_jax.parallel import devices
from mutan_jax.planning.made_up import MadeUpTraining
from mutan_jax.tasks import TASKS
from mutan_jax.training.step_runner import StepRunner

_CHECKED_STEPS, _TIMED_STEPS, _TIMED_SECONDS = 3, 100, 10
_IMAGES_PER_DEVICE = 256
_TOLERANCE = {"float32": 1e-4, "bfloat16": 2e-2}


class _Losses:
    """Is the runner's `Signals`: it pauses after the checked steps, and stops once enough was timed."""

    def __init__(self) -> None:
        self.losses: list[float] = []
        self._deadline = math.inf

    def pauses_at(self, step: int) -> bool:
        return step in (_CHECKED_STEPS, _CHECKED_STEPS + _TIMED_STEPS)

    def wants_to_stop(self) -> bool:
        return time.monotonic() > self._deadline

    def wants_to_save(self) -> bool:
        return False

    def on_step(self, step: int, loss: float) -> None:
        self.losses.append(loss)
        if step == _CHECKED_STEPS:
            self._deadline = time.monotonic() + _TIMED_SECONDS


def measure(config: ConfigLike, overrides: Settings | None = None) -> Report:
    """Returns the measured `step_ms`, after a check of the first losses against one device's. All hosts call it.

    The features are sharded and resident, as on a pod that holds them all.
    """
    parsed, count = parse_config(config, overrides), jax.device_count()
    images = _IMAGES_PER_DEVICE * count
    task: Any = MadeUpTraining(parsed, min(0.99, images / TASKS[parsed.task].spec.TYPICAL.images))
    if parsed.features_gb < 0:
        room = 1.25 * _IMAGES_PER_DEVICE * row_bytes(task.store.shape)
        parsed = dataclasses.replace(parsed, features_gb=room / 1e9)
    end, together, alone = _CHECKED_STEPS + _TIMED_STEPS, _Losses(), _Losses()
    _, timed = itertools.islice(StepRunner(task, parsed, end).run(together), 2)

    # In as many parts as there were devices, the whole batch fits on one.
    of_one = dataclasses.replace(parsed, accumulation=parsed.accumulation * count, features_gb=0, parallel="jit")
    task.spec = dataclasses.replace(task.spec, config=of_one)
    task.loss = task.spec.loss
    next(StepRunner(task, of_one, end, mesh=devices.mesh_of(jax.local_devices()[:1])).run(alone))
    ours, expected = together.losses[:_CHECKED_STEPS], alone.losses
    difference = float(np.max(np.abs(np.subtract(ours, expected)) / np.maximum(1, np.abs(expected))))
    if not difference <= _TOLERANCE[parsed.compute_dtype]:
        raise UserError(
            f"These {count} devices give the losses {ours}, and one alone gives {expected}. Do not train here."
        )
    return {
        "step_ms": 1e3 * parsed.batch_size / timed.values["examples_per_second"],
        "steps": timed.step - _CHECKED_STEPS,
        "devices": count,
        "device": jax.local_devices()[0].device_kind,
        "dtype": parsed.compute_dtype,
        "loss_difference": difference,
        "estimate": False,
    } | {name: timed.values[name] for name in ("input_wait", "fed_bytes")}
