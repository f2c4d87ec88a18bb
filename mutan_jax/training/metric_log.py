"""A run's curves, in `metrics.jsonl` and for TensorBoard, and its profiler trace."""

import contextlib
import functools
import json
import os
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from mutan_jax.data.tensorflow import tf
from mutan_jax.storage.paths import AnyPath
from mutan_jax.storage.writing import write_atomically, writing
from mutan_jax.training.curves import EVENTS, LINES, read_curves

_SECONDS_BETWEEN_UPLOADS = 30

type OnLog = Callable[[dict[str, float]], object]


class NoLog:
    """What every host but the leader writes to."""

    def __init__(self) -> None:
        self.last_line: dict[str, float] = {}

    def write(self, step: int, values: Mapping[str, float]) -> None: ...
    def trace(self, on: bool) -> None: ...
    def flush(self) -> None: ...
    def close(self) -> None: ...


class MetricLog(NoLog):
    """Continues the log from step `start`. Lines after it are dropped, as those steps will be taken again.

    A bucket's files cannot be appended to, so its log grows in a temporary folder, whose files are uploaded whole.
    """

    def __init__(self, run: AnyPath, start: int, on_log: OnLog | None = None) -> None:
        self._on_log = on_log
        kept, logged = read_curves(run, until=start), len(read_curves(run))
        self.last_line = kept[-1] if kept else {}
        self._run, self._tracing, self._cleanup = run, False, contextlib.ExitStack()
        self._local = run if isinstance(run, Path) else Path(self._cleanup.enter_context(tempfile.TemporaryDirectory()))
        self._uploaded_sizes: dict[Path, int] = {}
        self._uploaded_at = time.monotonic()
        if (run / LINES).exists():
            write_atomically(self._local / LINES, "".join(json.dumps(line) + "\n" for line in kept).encode())
        if logged > len(kept):
            self._rewrite_events(kept)

    def write(self, step: int, values: Mapping[str, float]) -> None:
        with writing(self._local / LINES), (self._local / LINES).open("a") as file:
            file.write(json.dumps({"step": step, **values}) + "\n")
        self._write_events(step, values)
        if self._on_log:
            self._on_log({"step": step, **values})
        if time.monotonic() - self._uploaded_at > _SECONDS_BETWEEN_UPLOADS:
            self.flush()

    def _rewrite_events(self, lines: Sequence[Mapping[str, Any]]) -> None:
        """Or TensorBoard would show the steps that are taken again twice."""
        with writing(self._run / EVENTS):
            for file in list((self._run / EVENTS).glob("events.out.tfevents.*")):
                file.unlink()
        for line in lines:
            self._write_events(line["step"], {name: line[name] for name in line if name != "step"})

    def _write_events(self, step: int, values: Mapping[str, float]) -> None:
        # `tf.summary.scalar` adds just this, but needs TensorBoard itself installed.
        as_scalar = tf.compat.v1.SummaryMetadata(plugin_data={"plugin_name": "scalars"})
        with writing(self._local / EVENTS, tf.errors.OpError), self._events.as_default():
            for name, value in values.items():
                tf.summary.write(name, tf.constant(value, tf.float32), step, as_scalar)
            self._events.flush()

    def trace(self, on: bool) -> None:
        """Starts or stops the profiler."""
        if on != self._tracing:
            self._tracing = on
            jax.profiler.start_trace(self._local / EVENTS) if on else jax.profiler.stop_trace()

    def flush(self) -> None:
        """Makes what was written outlast this machine."""
        self._uploaded_at = time.monotonic()
        if self._local is self._run:
            with writing(self._local / LINES), (self._local / LINES).open("a") as lines:
                os.fsync(lines.fileno())
            return
        for file in filter(Path.is_file, self._local.rglob("*")):
            size = file.stat().st_size
            if size != self._uploaded_sizes.get(file):
                write_atomically(self._run / file.relative_to(self._local).as_posix(), file.read_bytes())
                self._uploaded_sizes[file] = size

    def close(self) -> None:
        with self._cleanup:
            self.trace(False)
            self.flush()

    @functools.cached_property
    def _events(self) -> Any:
        writer = tf.summary.create_file_writer(str(self._local.resolve() / EVENTS))
        self._cleanup.callback(writer.close)
        return writer
