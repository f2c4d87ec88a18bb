"""Reading a run's `metrics.jsonl`."""

import json
import math

from mutan_jax.errors import UserError
from mutan_jax.storage.paths import AnyPath

LINES, EVENTS = "metrics.jsonl", "tensorboard"


def read_curves(run: AnyPath, until: float = math.inf) -> list[dict[str, float]]:
    """Returns the lines up to a step. A last one that a kill cut short is left out."""
    lines = (run / LINES).read_bytes().split(b"\n")[:-1] if (run / LINES).exists() else []
    try:
        return [values for line in lines if line.strip() and (values := json.loads(line))["step"] <= until]
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{run / LINES} is damaged: {error!r}. Mend it, or move it away.") from error


def validated_steps(run: AnyPath) -> list[float]:
    return [line["step"] for line in read_curves(run) if any(name.startswith("val_") for name in line)]
