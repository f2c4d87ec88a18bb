"""Feeding the devices and keeping them busy, from one pause of the loop to the next."""

import collections
import logging
import math
import time
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh
from jaxtyping import PyTree

from mutan_jax.aliases import Batch
from mutan_jax.data.pipeline import feed
from mutan_jax.features.placement import Placement
from mutan_jax.features.resident import row_bytes, upload, write_rows
from mutan_jax.parallel import devices, hosts
from mutan_jax.training.checkpoints import Checkpoint
from mutan_jax.training.config import Config
from mutan_jax.training.meter import Meter
from mutan_jax.training.parallel import HostStats, ParallelStep, StepInputs, StepOutputs, seed_keys
from mutan_jax.training.residency import Memory, choose_residency
from mutan_jax.training.step import TrainState
from mutan_jax.training.task import Trainable

logger = logging.getLogger(__name__)

_IN_FLIGHT = 2  # Dispatches. Enough that a device never waits for the host; more would only hold batches in memory.
_SECONDS_PER_DISPATCH = 0.1  # Long enough to hide Python, and short enough for a prompt answer to SIGTERM.


class Pause(NamedTuple):
    """The devices have finished `step`. The `values` are means since the pause before."""

    step: int
    values: dict[str, float]
    stopping: bool  # Some host was asked to stop. All of them learn it at the same step.
    saving: bool  # The same, for a save.


class Signals(Protocol):
    """What the runner asks of its loop, and tells it."""

    def pauses_at(self, step: int) -> bool: ...
    def wants_to_stop(self) -> bool: ...
    def wants_to_save(self) -> bool: ...
    def on_step(self, step: int, loss: float) -> None: ...


class StepRunner:
    """Holds the state, which starts as that of the `latest` checkpoint if there is one."""

    def __init__(
        self, task: Trainable, config: Config, end: int, latest: Checkpoint | None = None, mesh: Mesh | None = None
    ) -> None:
        self._task, self._config, self._end = task, config, end
        self._start = latest.step if latest else 0
        self._mesh = mesh or devices.job_mesh()
        self._schedule = config.optimizer.build_schedule(end, config.batch_size)
        self._step = ParallelStep(task, config, self._mesh, self._schedule)
        self._own = devices.local_run(self._mesh)
        self._blocks, validation = choose_residency(task, config, self._step, Memory.at_hand(), self._own)
        self._state = self._step.restored_state(latest) if latest and latest.step else self._first_state()
        self._log_residency(validation)
        placement = self._blocks.placement
        with hosts.together():
            if validation:
                task.hold_validation(validation)
        self._table = None
        if placement.size:
            tables = placement.tables[self._own]
            self._table = upload(task.store, tables, placement.size, self._mesh, self._blocks.spare_rows)

    def saved(self, *names: str) -> dict[str, PyTree]:
        """Returns a copy of some trees of a checkpoint: by default of all."""
        return self._step.to_saved(self._state, names or self._step.saved)

    def on_this_host(self, saved: PyTree) -> PyTree:
        return self._step.on_this_host(saved)

    def current_loss(self) -> float:
        """Returns the loss on the last batch after its update, which no step has yet shown.

        It repeats the step on a copy of the state, so no second program is compiled.
        """
        inputs, stop = self._last_dispatch
        _, outputs = self._step(_copy(self._state), inputs, stop - 1, stop)
        return float(np.asarray(outputs.means["loss"])[stop - 1])

    def run(self, signals: Signals) -> Iterator[Pause]:
        """Takes the remaining steps. It tells of each as the devices finish it, a little behind."""
        in_flight: collections.deque[tuple[int, slice, float, StepOutputs]] = collections.deque()
        meter, agreed = Meter(), HostStats(seconds_per_step=math.inf)
        for done, waited, staged, block in self._read_ahead():
            first, rows = 0, [x.shape[1] for x in staged]
            block_bytes = sum(x.nbytes for x in block.values()) / self._blocks.steps
            block = devices.by_device(block, self._mesh)
            while first < len(staged):
                most = max(1, int(_SECONDS_PER_DISPATCH / max(1e-6, agreed.seconds_per_step)))
                ends = range(first + 1, min(len(staged), first + most))
                stop = next((end for end in ends if rows[end] or signals.pauses_at(done + end)), ends.stop)
                stats = HostStats(waited, meter.seconds_per_step, signals.wants_to_stop(), signals.wants_to_save())
                outputs = self._dispatch(block, staged[first], stats, first, stop)
                fed = (block_bytes + staged[first].nbytes / (stop - first)) * self._mesh.size / len(staged[first])
                in_flight.append((done, slice(first, stop), fed, outputs))
                first, waited = stop, 0.0
                while len(in_flight) > (0 if agreed.stopping or signals.pauses_at(done + stop) else _IN_FLIGHT):
                    agreed = meter.finish(*in_flight.popleft(), signals.on_step)
                if not in_flight:
                    jax.block_until_ready(self._state)
                    values = meter.means(self._config.batch_size)
                    values["learning_rate"] = float(self._schedule(done + stop - 1))
                    yield Pause(done + stop, values, bool(agreed.stopping), bool(agreed.saving))
                    meter.restart()
                    agreed = HostStats(seconds_per_step=agreed.seconds_per_step)

    def _read_ahead(self) -> Iterator[tuple[int, float, list[np.ndarray], Batch]]:
        """Yields the steps done before a block, the seconds waited for it, each step's staged rows, and the block."""
        starts = range(self._start, self._end, self._blocks.steps)
        blocks = feed(lambda index: self._blocks.block(starts[index], self._end), 0, len(starts))
        for done in starts:
            asked = time.perf_counter()
            block = next(blocks)
            staged = np.split(block.pop("staged"), block.pop("staged_rows").cumsum()[:-1], axis=1)
            yield done, time.perf_counter() - asked, staged, block

    def _dispatch(self, block: Batch, staged: np.ndarray, stats: HostStats, first: int, stop: int) -> StepOutputs:
        if staged.size:
            self._table = write_rows(self._table, devices.by_device(staged, self._mesh), self._blocks.placement.size)
        own_stats = np.tile(np.array(stats, np.float32), (len(staged), 1))
        inputs = StepInputs(self._table, block, devices.by_device(own_stats, self._mesh))
        self._state, outputs = self._step(self._state, inputs, first, stop)
        self._last_dispatch = inputs, stop
        return outputs

    def _first_state(self) -> TrainState:
        """One host makes the weights for all: fitted ones could differ in rounding, and replicas would never agree."""
        with hosts.together():
            variables = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), self._step.saved["variables"])
            if hosts.is_leader():
                variables = self._task.init(seed_keys(self._config)[0])
        return self._step.first_state(multihost_utils.broadcast_one_to_all(variables))

    def _log_residency(self, validation: Placement | None) -> None:
        placement, device = self._blocks.placement, self._mesh.local_devices[0]
        rows = placement.size + (validation.size if validation else 0)
        logger.info(
            "Devices: %d x %s, on %d host(s), in %s. Resident features: %.0f%% of training's%s, %.3g GB on each",
            *(self._mesh.size, device.device_kind, jax.process_count(), self._config.compute_dtype),
            *(100 * placement.resident, " and validation's" * bool(validation)),
            rows * row_bytes(self._task.store.shape) / 1e9,
        )


@jax.jit
def _copy(state: TrainState) -> TrainState:
    return jax.tree.map(jnp.copy, state)
