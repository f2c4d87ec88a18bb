"""The training loop: steps, logs, validation, early stopping and checkpoints."""

import collections
import functools
import logging
import math
import time
from collections.abc import Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree
from ml_collections import ConfigDict
from tqdm import tqdm

from mutan_jax import devices
from mutan_jax.data.pipeline import feed
from mutan_jax.errors import UserError
from mutan_jax.training.checkpoints import Checkpoint
from mutan_jax.training.metric_log import MetricLog
from mutan_jax.training.optimizers import make_optimizer, make_schedule
from mutan_jax.training.step import TrainState, create_state, train_step
from mutan_jax.training.task import Task

logger = logging.getLogger(__name__)

_STEPS_IN_FLIGHT = 2  # Enough that a device never waits for the host; more would only hold batches in memory.


def total_steps(config: ConfigDict, examples: int) -> int:
    return config.steps or math.ceil(config.epochs * examples / config.batch_size)


class Loop:
    """Trains a task in a run folder, from its latest checkpoint if it has one."""

    def __init__(self, task: Task, config: ConfigDict, folder: Path) -> None:
        self._task, self._config, self._folder = task, config, folder
        self._end = total_steps(config, task.examples)
        self._evaluate_every = config.evaluate_every or math.ceil(task.examples / config.batch_size)
        self._latest, self._best = (Checkpoint(folder, name, writable=True) for name in ("latest", "best"))
        self._schedule = make_schedule(config.optimizer, self._end)

    def run(self) -> None:
        start = self._latest.step
        if start >= self._end or self._out_of_patience(start):
            limit = "steps or epochs" if start >= self._end else "patience"
            logger.info("%s already finished, at step %d. To go on, raise %s.", self._folder, start, limit)
            return
        if start:
            logger.info("Continuing %s from step %d to step %d", self._folder, start, self._end)
        log = MetricLog(self._folder, start)
        with tqdm(desc="train", total=self._end, initial=start, unit=" steps", disable=None) as bar:
            shown: dict[str, float] = {}
            for step, state, values in self._stretches(start, bar):
                log.write(step, values)
                shown["loss"] = values["loss"]
                validates = self._is_due(step, self._evaluate_every)
                if validates or self._is_due(step, self._config.checkpoint_every):
                    self._require(bool(_all_finite(_saved(state))), f"The weights are not finite after step {step}")
                    if validates:
                        shown |= self._validate(step, state, log)
                    # After the best one, so that a run killed between the two repeats this validation.
                    self._latest.save(step, _saved(state))
                bar.set_postfix(shown)
                if validates and bar.disable:
                    logger.info("Step %d: %s", step, ", ".join(f"{name} {value:.2f}" for name, value in shown.items()))
                if self._out_of_patience(step):
                    logger.info("Stopping at step %d: %d validations brought no gain", step, self._config.patience)
                    break
        logger.info("The best validation score is %.2f, at step %d", self._best.score(), self._best.step)

    def _stretches(self, start: int, bar: tqdm) -> Iterator[tuple[int, TrainState, dict[str, float]]]:
        """Takes steps, and pauses wherever something is due, with the means since the pause before."""
        config, state = self._config, self._starting_state(start)
        step_function = functools.partial(train_step, loss=self._task.loss, axis_name=devices.BATCH_AXIS)
        compiled = devices.data_parallel(step_function, out=devices.replicated(), donate=True)
        intervals = config.log_every, config.checkpoint_every, self._evaluate_every
        in_flight: collections.deque[tuple[int, dict[str, Array]]] = collections.deque()
        history, began = [], time.perf_counter()
        for step, batch in enumerate(feed(self._padded_batch, start, self._end), start + 1):
            state, means = compiled(state, jax.device_put(batch, devices.by_row()))
            in_flight.append((step, means))
            pauses = any(self._is_due(step, interval) for interval in intervals)
            while len(in_flight) > (0 if pauses else _STEPS_IN_FLIGHT):
                finished, means = jax.device_get(in_flight.popleft())
                self._require(math.isfinite(means["loss"]), f"The loss is not finite at step {finished}")
                history.append(means)
                bar.update()
            if pauses:
                rate = len(history) * config.batch_size / (time.perf_counter() - began)
                values = {name: float(np.mean([each[name] for each in history])) for name in means}
                values |= {"learning_rate": float(self._schedule(step - 1)), "examples_per_second": rate}
                yield step, state, values
                history, began = [], time.perf_counter()

    def _starting_state(self, step: int) -> TrainState:
        init_key, dropout_key = jax.random.split(jax.random.key(self._config.seed))
        create = functools.partial(
            create_state, optimizer=make_optimizer(self._config.optimizer, self._end), key=dropout_key
        )
        if not step:
            return jax.jit(create, out_shardings=devices.replicated())(self._task.init(init_key))
        template = jax.eval_shape(create, self._task.template())
        state = template.replace(step=jnp.int32(step), key=dropout_key, **self._latest.restore(_saved(template)))
        return jax.device_put(state, devices.replicated())

    def _padded_batch(self, step: int) -> dict[str, np.ndarray]:
        size = devices.padded_size(self._config.batch_size)
        return devices.pad_rows(self._task.batch(step), size) | {"valid": np.arange(size) < self._config.batch_size}

    def _validate(self, step: int, state: TrainState, log: MetricLog) -> dict[str, float]:
        scores = {f"val_{name}": value for name, value in self._task.validate(state.variables).items()}
        log.write(step, scores)
        score = next(iter(scores.values()))
        if step > self._best.step and score > self._best.score():
            self._best.save(step, {"variables": state.variables}, score)
        return scores

    def _is_due(self, step: int, interval: int) -> bool:
        return step % interval == 0 or step == self._end

    def _out_of_patience(self, step: int) -> bool:
        validations_since_best = step // self._evaluate_every - self._best.step // self._evaluate_every
        return 0 < self._config.patience <= validations_since_best

    def _require(self, finite: bool, problem: str) -> None:
        if not finite:
            kept = f"The checkpoint of step {self._latest.step} is intact" if self._latest.step else "Nothing was saved"
            advice = "Try a lower optimizer.learning_rate, in a new --workdir."
            raise UserError(f"{problem}, so {self._folder} has stopped. {kept}. {advice}")


def _saved(state: TrainState) -> dict[str, PyTree]:
    return {"variables": state.variables, "optimizer_state": state.optimizer_state}


@jax.jit
def _all_finite(tree: PyTree) -> Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()
