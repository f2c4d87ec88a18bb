"""The training loop: what is due when, from logs and checkpoints to validation and stopping."""

import contextlib
import functools
import logging
import math
import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple, Protocol, Self

from jaxtyping import PyTree
from tqdm import tqdm

from mutan_jax.errors import UserError
from mutan_jax.parallel import hosts
from mutan_jax.storage.paths import AnyPath
from mutan_jax.training.checkpoints import Checkpoint, require_best
from mutan_jax.training.config import Config
from mutan_jax.training.curves import validated_steps
from mutan_jax.training.health import all_finite, loss_problem
from mutan_jax.training.metric_log import MetricLog, NoLog, OnLog
from mutan_jax.training.preemption import Preempted, catching_sigterm
from mutan_jax.training.step_runner import Pause, StepRunner
from mutan_jax.training.task import Trainable

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_SAVES = 120


class Runner(Protocol):
    """What the loop asks of whatever holds its state."""

    def saved(self, *names: str) -> dict[str, PyTree]: ...
    def on_this_host(self, saved: PyTree) -> PyTree: ...
    def current_loss(self) -> float: ...


class _Best(NamedTuple):
    step: int
    score: float
    unsaved: dict[str, PyTree] | None = None  # The weights wait on the devices for the next save.


class Loop:
    """Trains a task in a run folder, from its latest checkpoint if it has one.

    A step is saved before it is validated, so that the writing overlaps. The best weights up to a saved step are always
    on the disk before that step is.
    """

    def __init__(self, task: Trainable, config: Config, folder: AnyPath, on_log: OnLog | None = None) -> None:
        self._task, self._config, self._folder = task, config, folder
        self._end = config.total_steps(len(task.feature_rows))
        self._evaluate_every = config.evaluate_every or math.ceil(len(task.feature_rows) / config.batch_size)
        self._traced = range(config.profile.start, config.profile.start + config.profile.steps)
        names = "latest", "best" if task.validates else "kept"
        self._latest, self._saved_best = (Checkpoint(folder, name, writable=True) for name in names)
        hosts.require_same({"the latest checkpoint": self._latest.step, "the best checkpoint": self._saved_best.step})
        with hosts.together():
            if hosts.is_leader():
                self._require_checkpoints()
            self._log = MetricLog(folder, self._latest.step, on_log) if hosts.is_leader() else NoLog()
            self._best = _Best(self._saved_best.step, self._saved_best.score() if task.validates else -math.inf)
        self._saved_at = time.monotonic()
        self._shown: dict[str, float] = {}
        self._driver: Runner | None = None

    def run(self) -> None:
        with catching_sigterm() as self._sigterm, self._closing():
            start = self._latest.step
            unfinished = self._finish_validation(start)
            self._save_best()
            if start < self._end and not self._out_of_patience(start):
                self._train(start)
            elif not unfinished:
                limit = "steps or epochs" if start >= self._end else "patience"
                logger.info("%s already finished, at step %d. To go on, raise %s.", self._folder, start, limit)
                return
        if any(hosts.gather(self._sigterm.is_set())):
            logger.info("Got SIGTERM and saved step %d. Repeat the command to continue.", self._latest.step)
            raise Preempted
        if self._task.validates:
            logger.info("The best validation score is %.2f, at step %d", self._best.score, self._best.step)
        else:
            logger.info("Nothing was validated. The last weights kept are those of step %d", self._best.step)

    @contextlib.contextmanager
    def driven(self, runner: Runner) -> Iterator[Self]:
        """Is for a caller that takes the steps of a new run itself, and calls `on_step` and `on_pause`."""
        self._driver, self._bar = runner, tqdm(disable=True)
        with self._closing():
            yield self

    def _closing(self) -> contextlib.ExitStack:
        stack = contextlib.ExitStack()
        for each in (self._log, self._latest, self._saved_best):
            stack.callback(each.close)
        return stack

    def _require_checkpoints(self) -> None:
        """To go on without them would erase the log, or pass worse weights off as the best."""
        # The first save of `latest` is whole before a second validation begins.
        if not self._latest.step and (
            self._saved_best.step > self._evaluate_every or len(validated_steps(self._folder)) > 1
        ):
            raise self._latest.missing()
        if self._task.validates:
            require_best(self._folder)
            if self._saved_best.step:
                Checkpoint(self._folder, "best").restore({"variables": self._task.template()})

    @property
    def _runner(self) -> Runner:
        return self._driver or self._own_runner

    @functools.cached_property
    def _own_runner(self) -> StepRunner:
        return StepRunner(self._task, self._config, self._end, self._latest)

    def _train(self, start: int) -> None:
        if start:
            logger.info("Continuing %s from step %d to step %d", self._folder, start, self._end)
        runner, quiet = self._own_runner, None if hosts.is_leader() else True
        with tqdm(desc="train", total=self._end, initial=start, unit=" steps", disable=quiet) as self._bar:
            self._log.trace(start + 1 in self._traced)
            for pause in runner.run(self):
                if not self.on_pause(pause):
                    return

    def on_pause(self, pause: Pause) -> bool:
        """Does all that is due, and returns whether to go on."""
        step, values, stopping, saving = pause
        self._log.write(step, values)
        self._log.trace(step + 1 in self._traced)
        self._shown["loss"] = values["loss"]
        validates = self._is_due(step, self._evaluate_every)
        if stopping or saving or self._saves_at(step):
            self._save(step)
        if stopping:
            return False
        if validates:
            self._shown |= self._validate(step)
        self._bar.set_postfix(self._shown, refresh=False)
        if validates and self._bar.disable and not self._driver:
            logger.info("Step %d: %s", step, ", ".join(f"{name} {value:.2f}" for name, value in self._shown.items()))
        if self._out_of_patience(step):
            self._save(step)
            logger.info("Stopping at step %d: %d validations brought no gain", step, self._config.patience)
            return False
        return True

    def pauses_at(self, step: int) -> bool:
        intervals = self._config.log_every, self._config.checkpoint_every or self._end, self._evaluate_every
        at_edge_of_trace = (step in self._traced) != (step + 1 in self._traced)
        return at_edge_of_trace or any(self._is_due(step, interval) for interval in intervals)

    def wants_to_stop(self) -> bool:
        return self._sigterm.is_set()

    def wants_to_save(self) -> bool:
        return not self._config.checkpoint_every and time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES

    def on_step(self, step: int, loss: float) -> None:
        self._require_bounded(loss, f"at step {step}")
        self._bar.update()

    def _saves_at(self, step: int) -> bool:
        """The first two validations always save, so that a run with more has a checkpoint."""
        by_steps = self._config.checkpoint_every
        with_validation = self._is_due(step, self._evaluate_every) and (by_steps or step <= 2 * self._evaluate_every)
        return bool(with_validation) or self._is_due(step, by_steps or self._end)

    def _save(self, step: int) -> None:
        if step == self._latest.step:
            return
        loss = self._runner.current_loss()  # First, as a step and a whole copy of the state need not fit together.
        trees = self._runner.saved()
        self._require(bool(all_finite(trees)), f"The weights are not finite after step {step}")
        self._require_bounded(loss, f"after step {step}")
        self._save_best()
        self._saved_best.wait()  # No run will come back for an earlier step's weights, or its lines.
        self._log.flush()
        self._latest.save(step, trees)
        self._saved_at = time.monotonic()

    def _save_best(self) -> None:
        step, score, unsaved = self._best
        if unsaved:
            self._best = _Best(step, score)
            self._saved_best.save(step, unsaved, score if self._task.validates else None)

    def _validate(self, step: int) -> dict[str, float]:
        trees, line = self._runner.saved("variables"), {}
        self._require(bool(all_finite(trees)), f"The weights are not finite after step {step}")
        if self._task.validates:
            scores = self._task.validate(self._runner.on_this_host(trees["variables"]))
            line = {f"val_{name}": value for name, value in scores.items()}
            self._log.write(step, line)
        if self._is_best(step, line):
            self._best = _Best(step, next(iter(line.values()), -math.inf), trees)
            if step == self._latest.step or not self._task.validates:
                self._save_best()
        return line

    def _is_best(self, step: int, line: Mapping[str, float]) -> bool:
        """Without validation, each step that would have had one is kept."""
        return step > self._best.step and (not line or next(iter(line.values())) > self._best.score)

    def _finish_validation(self, step: int) -> bool:
        """Does what a stopped run left of its last step's validation, and returns whether there was anything."""
        if not step or not self._is_due(step, self._evaluate_every):
            return False
        last = hosts.gather(self._log.last_line)[0]
        line = {name: value for name, value in last.items() if name.startswith("val_") and last["step"] == step}
        if self._task.validates and not line:
            return bool(self._validate(step))
        if self._is_best(step, line):
            self._best = _Best(step, next(iter(line.values()), -math.inf), self._runner.saved("variables"))
        return bool(self._best.unsaved)

    def _is_due(self, step: int, interval: int) -> bool:
        return step % interval == 0 or step == self._end

    def _out_of_patience(self, step: int) -> bool:
        validations_since_best = step // self._evaluate_every - self._best.step // self._evaluate_every
        return self._task.validates and 0 < self._config.patience <= validations_since_best

    def _require_bounded(self, loss: float, when: str) -> None:
        problem = loss_problem(loss, self._config.batch_size)
        self._require(not problem, f"{problem} {when}")

    def _require(self, healthy: bool, problem: str) -> None:
        if not healthy:
            self._save_best()
            kept = f"The checkpoint of step {self._latest.step} is intact" if self._latest.step else "Nothing was saved"
            advice = "Try a lower optimizer.learning_rate, in a new --workdir."
            raise UserError(f"{problem}, so {self._folder} has stopped. {kept}. {advice}")
