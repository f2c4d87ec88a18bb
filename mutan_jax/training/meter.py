"""Summing up the steps since the last pause of the loop."""

import math
import time
from collections.abc import Callable

import jax
import numpy as np

from mutan_jax.training.parallel import HostStats, StepOutputs


class Meter:
    def __init__(self) -> None:
        self.seconds_per_step = math.inf
        self.restart()

    def restart(self) -> None:
        self._began = self._finished = time.perf_counter()
        self._history: list[dict[str, np.ndarray]] = []
        self._agreed = HostStats()

    def finish(
        self, done: int, steps: slice, fed: float, outputs: StepOutputs, on_step: Callable[[int, float], None]
    ) -> HostStats:
        """Waits for a dispatch. Returns the hosts' stats, in which a wish to stop or to save lasts until the pause."""
        means, stats = jax.device_get(outputs)
        now, losses = time.perf_counter(), means["loss"][steps].tolist()
        self.seconds_per_step, self._finished = (now - self._finished) / len(losses), now
        for step, loss in enumerate(losses, start=done + steps.start + 1):
            on_step(step, loss)
        self._history.append({name: x[steps] for name, x in means.items()} | {"fed_bytes": np.full(len(losses), fed)})
        before, new = self._agreed, HostStats(*stats.tolist())
        wishes = max(before.stopping, new.stopping), max(before.saving, new.saving)
        self._agreed = HostStats(before.waited + new.waited, new.seconds_per_step, *wishes)
        return self._agreed

    def means(self, batch_size: int) -> dict[str, float]:
        seconds = time.perf_counter() - self._began
        values = {name: np.concatenate([each[name] for each in self._history]) for name in self._history[0]}
        return {name: float(each.mean()) for name, each in values.items()} | {
            "examples_per_second": len(values["loss"]) * batch_size / seconds,
            "input_wait": min(1.0, self._agreed.waited / seconds),
        }
