"""Training runs that differ only in seed and learning rate as one program, with their features on the devices once."""

import contextlib
import dataclasses
import functools
import itertools
import time
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from mutan_jax.aliases import Batch
from mutan_jax.features.resident import row_bytes
from mutan_jax.fusion.costs import count_values
from mutan_jax.nn.backend import for_cpu
from mutan_jax.nn.precision import matmul_precision
from mutan_jax.parallel import devices
from mutan_jax.training.config import Config
from mutan_jax.training.loop import Loop
from mutan_jax.training.parallel import seed_keys
from mutan_jax.training.preemption import Preempted, catching_sigterm
from mutan_jax.training.step import TrainState, apply_gradients, local_gradients
from mutan_jax.training.step_runner import Pause
from mutan_jax.training.task import Trainable

STACKED_KEYS = "seed", "optimizer.learning_rate"
_MOST_STEPS = 50  # To a dispatch.
_BYTES_OF_FEATURES = _BYTES_OF_RUNS = 2**31  # On each device.
_COPIES_OF_A_WEIGHT, _COPIES_OF_A_BATCH = 8, 8


def stack_size(task: Trainable, config: Config) -> int:
    """Returns how many runs fit together. One that is large gains nothing, and has all the devices to itself."""
    image_bytes = row_bytes(task.store.shape)
    is_special = config.accumulation > 1 or config.profile.steps or config.features_gb >= 0 or config.runs_tower
    if is_special or jax.process_count() > 1 or len(np.unique(task.feature_rows)) * image_bytes > _BYTES_OF_FEATURES:
        return 1
    run_bytes = (
        4 * _COPIES_OF_A_WEIGHT * count_values(task.template()) + _COPIES_OF_A_BATCH * config.batch_size * image_bytes
    )
    return max(1, jax.local_device_count() * (_BYTES_OF_RUNS // run_bytes))


class Stack:
    """Runs are shared among the devices, and each device takes its own under `vmap`. Nothing crosses devices."""

    def __init__(self, task: Trainable, config: Config) -> None:
        self._task, self._config, self._examples = task, config, len(task.feature_rows)
        self._images = np.unique(task.feature_rows)
        self._table = jax.device_put(task.store.gather(self._images), devices.replicated())
        self._advance = devices.data_parallel(matmul_precision(config.compute_dtype)(self._on_device))
        self._first_trees = jax.jit(functools.partial(_first_trees, config.build_optimizer(self._examples)))

    def train(self, tasks: Sequence[Trainable], configs: Sequence[Config], folders: Sequence[Any]) -> None:
        """Each run starts at step 0, and is logged, validated, saved and stopped by a `Loop` of its own."""
        end, runs = self._config.total_steps(self._examples), [_Run(self, index) for index in range(len(tasks))]
        trees = [
            self._first_trees(task.init(seed_keys(config)[0])) for task, config in zip(tasks, configs, strict=True)
        ]
        settings = [
            (jax.random.key_data(seed_keys(config)[1]), np.float32(config.optimizer.learning_rate))
            for config in configs
        ]
        self.trees, self._settings = (devices.spread(_stacked(each), len(runs)) for each in (trees, settings))
        schedules = [config.optimizer.build_schedule(end, config.batch_size) for config in configs]
        with catching_sigterm() as sigterm, contextlib.ExitStack() as stack:
            loops = dict(enumerate(map(Loop, tasks, configs, folders, strict=True)))
            for loop, run in zip(loops.values(), runs, strict=True):
                stack.enter_context(loop.driven(run))
            pauses = filter(loops[0].pauses_at, range(1, end + 1))
            for start, stop in itertools.pairwise(itertools.chain([0], pauses)):
                began, parts = time.perf_counter(), []
                for first in range(start, stop, _MOST_STEPS):
                    parts.append(self._take_steps(tasks, first, min(stop, first + _MOST_STEPS)))
                    if stopping := sigterm.is_set():
                        break
                losses = np.hstack(parts)
                done, seconds = start + losses.shape[1], (time.perf_counter() - began) / len(runs)
                for index, loop in list(loops.items()):
                    for step, loss in enumerate(losses[index].tolist(), start=start + 1):
                        loop.on_step(step, loss)
                    values = {
                        "loss": losses[index].mean(dtype=float),
                        "examples_per_second": (done - start) * self._config.batch_size / seconds,
                        "learning_rate": float(schedules[index](done - 1)),
                    }
                    if not loop.on_pause(Pause(done, values, stopping, loop.wants_to_save())):
                        del loops[index]
                if not loops:
                    break
        if sigterm.is_set():
            raise Preempted

    def _take_steps(self, tasks: Sequence[Trainable], first: int, stop: int) -> Float[np.ndarray, "runs steps"]:
        slots: Any = self._images.searchsorted
        blocks = [_stacked([task.batch(step, gather=slots) for step in range(first, stop)]) for task in tasks]
        self._block = devices.spread(
            _stacked([devices.pad_rows(block, self._block_size) for block in blocks]), len(tasks)
        )
        self._last = first, stop - first
        self.trees, losses = self._advance(
            (self._table, first, 0, stop - first), (self.trees, self._settings, self._block)
        )
        vars(self).pop("next_losses", None)
        return np.asarray(losses)[:, : stop - first]

    @functools.cached_property
    def _block_size(self) -> int:
        return min(_MOST_STEPS, self._config.log_every)

    @functools.cached_property
    def next_losses(self) -> Float[np.ndarray, "runs"]:
        """Each run's loss on its last batch, after that batch's update."""
        first, count = self._last
        _, losses = self._advance((self._table, first, count - 1, count), (self.trees, self._settings, self._block))
        return np.asarray(losses)[:, count - 1]

    def _on_device(self, shared: tuple[Array, Array, Array, Array], runs: PyTree) -> tuple[PyTree, Array]:
        table, done, first, stop = shared

        def of_one(run: tuple[PyTree, tuple[Array, Any], Batch]) -> tuple[PyTree, Array]:
            trees, (key, rate), block = run
            config = dataclasses.replace(
                self._config, optimizer=dataclasses.replace(self._config.optimizer, learning_rate=rate)
            )
            fixed = {"key": jax.random.wrap_key_data(key), "optimizer": config.build_optimizer(self._examples)}

            def step(index: Array, carry: tuple[PyTree, Array]) -> tuple[PyTree, Array]:
                state, batch = (
                    TrainState(step=done + index, **carry[0], **fixed),
                    {name: x[index] for name, x in block.items()},
                )
                batch["features"] = table[batch["features"]]
                gradients, means = local_gradients(state, batch, self._task.loss, None, 1)
                state = apply_gradients(state, gradients)
                return {name: getattr(state, name) for name in trees}, carry[1].at[index].set(means["loss"])

            return jax.lax.fori_loop(first, stop, step, (trees, jnp.zeros(self._block_size)))

        # A CPU is busy with one, and keeps it in its cache.
        return jax.lax.map(of_one, runs) if for_cpu() else jax.vmap(of_one)(runs)


class _Run:
    """Is a loop's `Runner`: one run of the stack."""

    def __init__(self, stack: Stack, index: int) -> None:
        self._stack, self._index = stack, index

    def saved(self, *names: str) -> dict[str, PyTree]:
        trees = {name: self._stack.trees[name] for name in names or self._stack.trees}
        return jax.device_put(_row(trees, self._index), devices.replicated())

    def on_this_host(self, saved: PyTree) -> PyTree:
        return saved

    def current_loss(self) -> float:
        return float(self._stack.next_losses[self._index])


def _first_trees(optimizer: Any, variables: PyTree) -> dict[str, PyTree]:
    return {"variables": variables, "optimizer_state": optimizer.init(variables["params"])}


def _stacked(trees: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


@jax.jit
def _row(tree: PyTree, index: int) -> PyTree:
    return jax.tree.map(lambda x: x[index], tree)
