"""Feeding the devices and keeping them busy, from one pause of the loop to the next."""

import collections
import functools
import math
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.experimental import multihost_utils
from jaxtyping import PyTree

from mutan_jax.aliases import Batch
from mutan_jax.data.pipeline import feed
from mutan_jax.features.source import Gather
from mutan_jax.parallel import devices, hosts
from mutan_jax.training.checkpoints import Checkpoint
from mutan_jax.training.config import Config
from mutan_jax.training.parallel import ParallelStep
from mutan_jax.training.placement import Placement
from mutan_jax.training.step import TrainState, Variables, create_state
from mutan_jax.training.task import Trainable

_STEPS_IN_FLIGHT = 2  # Enough that a device never waits for the host; more would only hold batches in memory.


class Pause(NamedTuple):
    """The devices have finished `step`. The `values` are means since the pause before."""

    step: int
    values: dict[str, float]
    stopping: bool  # Some host was asked to stop. All of them learn it at the same step.


class StepRunner:
    """Holds the state, which starts as that of the `latest` checkpoint if there is one."""

    def __init__(self, task: Trainable, config: Config, end: int, latest: Checkpoint) -> None:
        self._task, self._config, self._start, self._end = task, config, latest.step, end
        self._schedule = config.optimizer.build_schedule(end, config.batch_size)
        create = functools.partial(_first_state, config, config.optimizer.build(self._schedule))
        template = jax.eval_shape(create, task.template())
        microbatches = 1 if task.accumulates_itself else config.accumulation
        self._step = ParallelStep(config.parallel, devices.job_mesh(), template, task.loss, microbatches)
        shardings = self._step.shardings
        if latest.step:
            step, key = jax.jit(lambda: (np.int32(latest.step), _keys(config)[1]), out_shardings=shardings.step)()
            state = template.replace(step=step, key=key, **latest.restore(_saved(template), _saved(shardings)))
        else:
            state = jax.jit(create, out_shardings=shardings)(self._first_variables(template.variables))
        self._state: TrainState = state

    def saved(self) -> dict[str, PyTree]:
        """Returns what a checkpoint holds. The next step uses up its arrays."""
        return _saved(self._state)

    def current_loss(self) -> float:
        """Returns the loss on the last batch after its update, which no step has yet shown.

        It repeats the step on a copy of the state, so no second program is compiled.
        """
        _, means, _ = self._step(_copy(self._state), *self._last_inputs)
        return float(means["loss"])

    def variables_on_this_host(self) -> Variables:
        return self._step.on_this_host(self._state.variables)

    def run(
        self, pauses_at: Callable[[int], bool], asked_to_stop: Callable[[], bool], done: Callable[[int, float], None]
    ) -> Iterator[Pause]:
        """Takes the remaining steps. It calls `done(step, loss)` as the devices finish each, a little behind."""
        placement = Placement(self._task.store, self._task.images, self._config.features_share)
        batches = feed(functools.partial(self._local_batch, placement.gather), self._start, self._end)
        in_flight: collections.deque[PyTree] = collections.deque()
        history, waited, stopping, began = [], 0.0, False, time.perf_counter()
        for step in range(self._start + 1, self._end + 1):
            asked = time.perf_counter()
            batch = next(batches)
            host_stats = np.array([time.perf_counter() - asked, asked_to_stop()], np.float32)
            self._last_inputs = placement.place(batch), host_stats
            self._state, *results = self._step(self._state, *self._last_inputs)
            in_flight.append((step, *results))
            while len(in_flight) > (0 if stopping or pauses_at(step) else _STEPS_IN_FLIGHT):
                finished, means, (longest_wait, any_asked) = jax.device_get(in_flight.popleft())
                done(finished, float(means["loss"]))
                history.append(means)
                waited, stopping = waited + float(longest_wait), stopping or bool(any_asked)
            if not in_flight:
                jax.block_until_ready(self._state)
                seconds = time.perf_counter() - began
                values = {name: float(np.mean([each[name] for each in history])) for name in means} | {
                    "learning_rate": float(self._schedule(step - 1)),
                    "examples_per_second": len(history) * self._config.batch_size / seconds,
                    "input_wait": min(1.0, waited / seconds),
                }
                yield Pause(step, values, stopping)
                history, waited, began = [], 0.0, time.perf_counter()

    def _first_variables(self, template: Variables) -> Variables:
        """One host makes them for all: fitted ones could differ in rounding, and the replicas would never agree."""
        with hosts.together():
            zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), template)
            variables = self._task.init(_keys(self._config)[0]) if hosts.is_leader() else zeros
        return multihost_utils.broadcast_one_to_all(variables)

    def _local_batch(self, gather: Gather, step: int) -> Batch:
        """Padding repeats the last row, so that it is as finite and well-formed as real data."""
        size = self._config.batch_size
        padded = padded_batch_size(self._config, jax.device_count())
        places = np.arange(padded)[hosts.share(padded)]
        return self._task.batch(step, np.minimum(places, size - 1), gather) | {"valid": places < size}


def padded_batch_size(config: Config, device_count: int) -> int:
    parts = device_count * config.accumulation
    return math.ceil(config.batch_size / parts) * parts


def _keys(config: Config) -> jax.Array:
    """Returns that of the first weights, and that of all steps."""
    return jax.random.split(jax.random.key(config.seed))


def _first_state(config: Config, optimizer: optax.GradientTransformation, variables: Variables) -> TrainState:
    return create_state(variables, optimizer, _keys(config)[1])


@jax.jit
def _copy(state: TrainState) -> TrainState:
    return jax.tree.map(jnp.copy, state)


def _saved(state: TrainState) -> dict[str, PyTree]:
    return {"variables": state.variables, "optimizer_state": state.optimizer_state}
