"""From the results of a variant's runs to its row of a sweep's table."""

import collections
import statistics
from collections.abc import Sequence

import numpy as np

from mutan_jax.aliases import Report
from mutan_jax.analysis.comparison import bootstrap_interval

type BySeed = Sequence[Sequence[Report | None]]  # For each seed, the result of each fold. None is still to come.

_TYPES_SHOWN = 5


def summary(results: BySeed, baseline: BySeed) -> Report:
    """A seed's score is over all its folds' examples, and counts once they are all done."""
    seeds, others = _finished(results), _finished(baseline)
    runs = [run for folds in seeds for run in folds]
    scores = [_pooled(folds) for folds in seeds]
    row: Report = {
        "parameters": round(statistics.fmean(run["parameters"] for run in runs)) if runs else None,
        "flops": round(statistics.fmean(run["flops"] for run in runs)) if runs else None,
        "step_ms": statistics.median(run["step_ms"] for run in runs) if runs else None,
        "mean": statistics.fmean(scores) if runs else None,
        "deviation": statistics.stdev(scores) if len(scores) > 1 else None,
        "scores": scores,
        "seeds": len(results),
        "by_type": _by_type(runs),
        "is_baseline": results is baseline,
        "difference": None,
        "interval": None,
    }
    if runs and others and results is not baseline:
        row |= _difference(seeds, others)
    return row | (_overlap(seeds) if runs else {})


def _finished(results: BySeed) -> list[list[Report]]:
    return [list(filter(None, folds)) for folds in results if all(folds)]


def _pooled(folds: Sequence[Report]) -> float:
    counts = [sum(count for _, count in run["by_image"].values()) for run in folds]
    return statistics.fmean([run["score"] for run in folds], counts) if len(folds) > 1 else folds[0]["score"]


def _by_type(runs: Sequence[Report]) -> dict[str, float]:
    totals, counts = collections.defaultdict[str, float](float), collections.Counter[str]()
    for run in runs:
        for kind, (total, count) in run["by_type"].items():
            totals[kind] += total
            counts[kind] += count
    return {kind: totals[kind] / count for kind, count in counts.most_common(_TYPES_SHOWN)}


def _difference(seeds: list[list[Report]], others: list[list[Report]]) -> Report:
    """Is over the photos that both have scored."""
    ours, theirs = (
        [{k: v for run in folds for k, v in run["by_image"].items()} for folds in each] for each in (seeds, others)
    )
    images = sorted(ours[0].keys() & theirs[0].keys())
    first, second = (np.array([[seed[image][0] for image in images] for seed in each]) for each in (ours, theirs))
    counts = np.array([ours[0][image][1] for image in images])
    difference = (first.mean(axis=0) - second.mean(axis=0)).sum() / counts.sum()
    return {"difference": float(difference), "interval": list(bootstrap_interval(first, second, counts))}


def _overlap(seeds: list[list[Report]]) -> Report:
    """Every seed learns from the same photos."""
    overlap: Report = {}
    for key in ("left_out", "seen", "damaged", "unseen"):
        if parts := [run["report"][key] for run in seeds[0] if key in run["report"]]:
            overlap[key] = {name: sum(part[name] for part in parts) for name in ("images", "count")}
    if "unseen" in overlap:
        scores = [run["unseen_score"] for folds in seeds for run in folds if "unseen_score" in run]
        overlap["unseen"]["mean"] = statistics.fmean(scores) if scores else None
    return overlap
