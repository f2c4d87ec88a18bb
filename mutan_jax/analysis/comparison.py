"""Whether one run is better than another, or only luckier."""

from typing import Any

import numpy as np
from jax.typing import ArrayLike

from mutan_jax.files import PathLike
from mutan_jax.metrics.report import question_scores
from mutan_jax.run.vqa import VqaRun, open_annotated

_RESAMPLES = 5000


def compare(first: VqaRun, second: VqaRun, data: PathLike | None = None, split: str | None = None) -> dict[str, Any]:
    """Returns both accuracies, the `difference` of the first less the second, and its 95% `interval`."""
    scored, members = open_annotated([first, second], data, split)
    given, rules = scored.examples["answers"].to_pylist(), first.config.answers.rules
    answers = (answerer.predict(variables, inputs) for answerer, variables, inputs in members)
    scores = 100 * np.array([question_scores(each, given, scored.dataset.metric, rules) for each in answers])

    def of_some(chosen: np.ndarray) -> dict[str, Any]:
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
