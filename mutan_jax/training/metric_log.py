"""A run's curves, in `metrics.jsonl` and for TensorBoard."""

import json
from collections.abc import Mapping
from pathlib import Path

from mutan_jax.data.tensorflow import tf
from mutan_jax.errors import UserError
from mutan_jax.files import write_atomically, writing


class MetricLog:
    """Continues the log from step `start`. Lines after it are dropped, as those steps will be taken again."""

    def __init__(self, run: Path, start: int) -> None:
        self._file, self._events = run / "metrics.jsonl", run / "tensorboard"
        lines = self._file.read_bytes().splitlines(keepends=True) if self._file.exists() else []
        try:
            kept = [
                line for line in lines if line.strip() and line.endswith(b"\n") and json.loads(line)["step"] <= start
            ]
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{self._file} is damaged: {error!r}. Mend it, or move it away.") from error
        if kept != lines:
            write_atomically(self._file, b"".join(kept))
        with writing(self._events, tf.errors.OpError):
            self._writer = tf.summary.create_file_writer(str(self._events.resolve()))
        # `tf.summary.scalar` adds just this, but needs TensorBoard itself installed.
        self._as_scalar = tf.compat.v1.SummaryMetadata(plugin_data={"plugin_name": "scalars"})

    def write(self, step: int, values: Mapping[str, float]) -> None:
        with writing(self._file), self._file.open("a") as file:
            file.write(json.dumps({"step": step, **values}) + "\n")
        with writing(self._events, tf.errors.OpError), self._writer.as_default():
            for name, value in values.items():
                tf.summary.write(name, tf.constant(value, tf.float32), step, self._as_scalar)
            self._writer.flush()
