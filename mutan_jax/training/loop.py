"""The training loop: what is due when, from logs and checkpoints to validation and stopping."""

import contextlib
import functools
import logging
import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree
from tqdm import tqdm

from mutan_jax.errors import UserError
from mutan_jax.parallel import hosts
from mutan_jax.storage.paths import AnyPath
from mutan_jax.training.checkpoints import Checkpoint, require_best
from mutan_jax.training.config import Config
from mutan_jax.training.curves import validated_steps
from mutan_jax.training.metric_log import MetricLog, NoLog
from mutan_jax.training.preemption import Preempted, catching_sigterm
from mutan_jax.training.step_runner import StepRunner
from mutan_jax.training.task import Trainable

logger = logging.getLogger(__name__)

# A loss beyond both has blown up. A summed hinge loss starts near the batch size, and any other near 10.
_MAX_LOSS, _MAX_LOSS_PER_ROW = 1e6, 1e4


class Loop:
    """Trains a task in a run folder, from its latest checkpoint if it has one.

    A step is saved before it is validated, so that the writing overlaps and a kill during validation loses nothing.
    """

    def __init__(self, task: Trainable, config: Config, folder: AnyPath) -> None:
        self._task, self._config, self._folder = task, config, folder
        self._end = config.total_steps(task.examples)
        self._evaluate_every = config.evaluate_every or math.ceil(task.examples / config.batch_size)
        self._traced = range(config.profile.start, config.profile.start + config.profile.steps)
        names = "latest", "best" if task.validates else "kept"
        self._latest, self._best = (Checkpoint(folder, name, writable=True) for name in names)
        hosts.require_same({"the latest checkpoint": self._latest.step, "the best checkpoint": self._best.step})
        with hosts.together():
            if hosts.is_leader():
                self._require_checkpoints()
            self._log = MetricLog(folder, self._latest.step) if hosts.is_leader() else NoLog()

    def run(self) -> None:
        with catching_sigterm() as self._sigterm, contextlib.ExitStack() as stack:
            for each in (self._log, self._latest, self._best):
                stack.callback(each.close)
            start = self._latest.step
            unfinished = self._finish_validation(start)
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
            logger.info("The best validation score is %.2f, at step %d", self._best.score(), self._best.step)
        else:
            logger.info("Nothing was validated. The last weights kept are those of step %d", self._best.step)

    def _require_checkpoints(self) -> None:
        """To go on without them would erase the log, or pass worse weights off as the best."""
        # The first save of `latest` is whole before a second validation begins.
        if not self._latest.step and (self._best.step > self._evaluate_every or len(validated_steps(self._folder)) > 1):
            raise self._latest.missing()
        if self._task.validates:
            require_best(self._folder)
            if self._best.step:
                Checkpoint(self._folder, "best").restore({"variables": self._task.template()})

    @functools.cached_property
    def _runner(self) -> StepRunner:
        return StepRunner(self._task, self._config, self._end, self._latest)

    def _train(self, start: int) -> None:
        if start:
            logger.info("Continuing %s from step %d to step %d", self._folder, start, self._end)
        runner, quiet = self._runner, None if hosts.is_leader() else True
        with tqdm(desc="train", total=self._end, initial=start, unit=" steps", disable=quiet) as bar:

            def done(step: int, loss: float) -> None:
                self._require_bounded(loss, f"at step {step}")
                bar.update()

            shown: dict[str, float] = {}
            self._log.trace(start + 1 in self._traced)
            for step, values, stopping in runner.run(self._pauses_at, self._sigterm.is_set, done):
                self._log.write(step, values)
                self._log.trace(step + 1 in self._traced)
                shown["loss"] = values["loss"]
                validates = self._is_due(step, self._evaluate_every)
                if stopping or validates or self._is_due(step, self._config.checkpoint_every):
                    self._save_latest(step)
                if stopping:
                    return
                if validates:
                    shown |= self._validate(step)
                bar.set_postfix(shown)
                if validates and bar.disable:
                    logger.info("Step %d: %s", step, ", ".join(f"{name} {value:.2f}" for name, value in shown.items()))
                if self._out_of_patience(step):
                    logger.info("Stopping at step %d: %d validations brought no gain", step, self._config.patience)
                    return

    def _save_latest(self, step: int) -> None:
        trees = self._runner.saved()
        self._require(bool(_all_finite(trees)), f"The weights are not finite after step {step}")
        self._require_bounded(self._runner.current_loss(), f"after step {step}")
        self._best.wait()  # No run will come back for an earlier step's weights, or its lines.
        self._log.flush()
        self._latest.save(step, trees)

    def _validate(self, step: int) -> dict[str, float]:
        if not self._task.validates:
            self._keep(step)
            return {}
        scores = self._task.validate(self._runner.variables_on_this_host())
        line = {f"val_{name}": value for name, value in scores.items()}
        self._log.write(step, line)
        self._keep_if_best(step, line)
        return line

    def _keep_if_best(self, step: int, line: Mapping[str, float]) -> bool:
        score = next(iter(line.values()))
        return score > self._best.score() and self._keep(step, score)

    def _keep(self, step: int, score: float | None = None) -> bool:
        is_new = step > self._best.step
        if is_new:
            self._best.save(step, {"variables": self._runner.saved()["variables"]}, score)
        return is_new

    def _finish_validation(self, step: int) -> bool:
        """Does what a stopped run left of its last step's validation, and returns whether there was anything."""
        if not step or not self._is_due(step, self._evaluate_every):
            return False
        if not self._task.validates:
            return self._keep(step)
        last = hosts.gather(self._log.last_line)[0]
        line = {name: value for name, value in last.items() if name.startswith("val_") and last["step"] == step}
        return self._keep_if_best(step, line) if line else bool(self._validate(step))

    def _pauses_at(self, step: int) -> bool:
        intervals = self._config.log_every, self._config.checkpoint_every, self._evaluate_every
        at_edge_of_trace = (step in self._traced) != (step + 1 in self._traced)
        return at_edge_of_trace or any(self._is_due(step, interval) for interval in intervals)

    def _is_due(self, step: int, interval: int) -> bool:
        return step % interval == 0 or step == self._end

    def _out_of_patience(self, step: int) -> bool:
        validations_since_best = step // self._evaluate_every - self._best.step // self._evaluate_every
        return self._task.validates and 0 < self._config.patience <= validations_since_best

    def _require_bounded(self, loss: float, when: str) -> None:
        """The limit depends on no earlier loss, so it is the same after a resume, and from any first weights."""
        limit = max(_MAX_LOSS, _MAX_LOSS_PER_ROW * self._config.batch_size)
        self._require(math.isfinite(loss), f"The loss is not finite {when}")
        self._require(loss <= limit, f"The loss has blown up to {loss:.2g} {when}")

    def _require(self, healthy: bool, problem: str) -> None:
        if not healthy:
            kept = f"The checkpoint of step {self._latest.step} is intact" if self._latest.step else "Nothing was saved"
            advice = "Try a lower optimizer.learning_rate, in a new --workdir."
            raise UserError(f"{problem}, so {self._folder} has stopped. {kept}. {advice}")


@jax.jit
def _all_finite(tree: PyTree) -> Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()
