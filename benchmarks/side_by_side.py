"""What the benchmarks of training and evaluation share: the peer's forms on our batches, and the table."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.arithmetic import matrix_rates
from benchmarks.measure import Cost, apart
from mutan_jax.runs.spec import Spec

PRESETS, DTYPES = ("mutan_noatt", "mutan_att"), ("float32", "bfloat16")
HEADER = "preset       type      ours, s  peer, s   ratio  of the matrix rate  ours, GB  peer, GB  peer's form"


def peer_costs(
    spec: Spec, batches: Iterable[Mapping[str, np.ndarray]], scratch: Path, training: bool
) -> dict[str, tuple[Cost, str]]:
    """Returns the cost of a batch as the authors run it, for `float32`, and in the best form, for `bfloat16`."""
    files = []
    for number, batch in enumerate(batches):
        files.append(scratch / f"batch{number}.npz")
        np.savez(files[-1], **{"labels": np.zeros((1, 1), int), **batch})
    words, answers = len(spec.vocabulary.words) + 1, len(spec.vocabulary.answers)
    sizes = {
        "config": spec.config.model.to_dict(),
        "words": words,
        "answers": answers,
        "channels": spec.shape[-1],
    }

    def cost(form: tuple[str, ...]) -> tuple[Cost, str]:
        found = apart(_peer, "cost_per_batch", sizes, files, form, training, huge_pages=bool(form))
        name = "+".join(form) or "as published"
        print(f"{'':23}(the peer takes {found.seconds:.3g} s a batch: {name})", flush=True)
        return found, name

    return {"float32": cost(()), "bfloat16": min(map(cost, apart(_peer, "best_forms")))}


def print_row(preset: str, dtype: str, ours: Cost, peer: Cost, form: str, flops: float) -> None:
    share = flops / 1e9 / ours.seconds / matrix_rates()[dtype]
    times = f"{ours.seconds:7.3g} {peer.seconds:8.3g} {peer.seconds / ours.seconds:6.1f}x"
    print(
        f"{preset:12} {dtype:9} {times} {share:19.0%} {ours.gigabytes:9.2f} {peer.gigabytes:9.2f}  {form}", flush=True
    )


def _peer(function: str, *arguments: Any) -> Any:
    from benchmarks import peer_runs

    return getattr(peer_runs, function)(*arguments)
