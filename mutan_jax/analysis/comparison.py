"""Whether one run is better than another, or only luckier."""

from typing import Any

import numpy as np
from jax.typing import ArrayLike

from mutan_jax.aliases import Report
from mutan_jax.runs.run import open_split
from mutan_jax.storage.paths import PathLike
from mutan_jax.tasks.vqa.run import VqaRun
from mutan_jax.tasks.vqa.spec import likeliest_answers

_RESAMPLES = 5000


def compare(first: VqaRun, second: VqaRun, data: PathLike | None = None, split: str | None = None) -> Report:
    """Returns both accuracies, the `difference` of the first less the second, and its 95% `interval`."""
    scored, members = open_split([first, second], data, split)
    scores = np.array(
        [first.spec.score_each(likeliest_answers([member], scored.examples), scored) for member in members]
    )

    def of_some(chosen: np.ndarray) -> Report:
        a, b = scores[:, chosen]
        images = scored.examples["image"].filter(chosen).to_pylist()
        means = {"first": float(a.mean()), "second": float(b.mean()), "difference": float((a - b).mean())}
        return means | {"interval": bootstrap_interval(a - b, images), "count": len(images), "images": len(set(images))}

    return scored.report(of_some)


def bootstrap_interval(values: ArrayLike, groups: Any) -> tuple[float, float]:
    """Returns the 95% interval of the mean. Whole groups are redrawn, as the questions on a photo go together."""
    _, owners, counts = np.unique(groups, return_inverse=True, return_counts=True)
    sums, random = np.bincount(owners, np.asarray(values)), np.random.default_rng(0)
    draws = (random.integers(len(sums), size=len(sums)) for _ in range(_RESAMPLES))
    low, high = np.percentile([sums[drawn].sum() / counts[drawn].sum() for drawn in draws], [2.5, 97.5])
    return float(low), float(high)
