"""Whether one run is better than another, or only luckier."""

from typing import Any

import numpy as np
from jax.typing import ArrayLike

from mutan_jax.errors import UserError
from mutan_jax.files import PathLike
from mutan_jax.metrics.report import question_scores
from mutan_jax.run.vqa import Ensemble, VqaRun

_RESAMPLES = 5000


def compare(first: VqaRun, second: VqaRun, data: PathLike | None = None, split: str | None = None) -> dict[str, Any]:
    """Returns both accuracies, the `difference` of the first less the second, and its 95% `interval`."""
    opened = [Ensemble([run]).open_annotated(data, split) for run in (first, second)]
    (dataset, questions, _), (other, other_questions, _) = opened
    if not questions.equals(other_questions):
        raise UserError(f"The {split or 'val'} splits of {dataset.folder} and {other.folder} differ. Give --data.")
    answers = (answerer.predict(variables, inputs) for _, _, [(answerer, variables, inputs)] in opened)
    given, rules = questions["answers"].to_pylist(), first.config.answers.rules
    a, b = (100 * np.array(question_scores(each, given, dataset.metric, rules)) for each in answers)
    images = questions["image"].to_pylist()
    report = {"first": a.mean(), "second": b.mean(), "difference": (a - b).mean()}
    counts = {"count": len(images), "images": len(set(images))}
    return {name: float(x) for name, x in report.items()} | {"interval": bootstrap_interval(a - b, images)} | counts


def bootstrap_interval(values: ArrayLike, groups: Any) -> tuple[float, float]:
    """Returns the 95% interval of the mean. Whole groups are redrawn, as the questions on a photo go together."""
    _, owners, counts = np.unique(groups, return_inverse=True, return_counts=True)
    sums, random = np.bincount(owners, np.asarray(values)), np.random.default_rng(0)
    draws = (random.integers(len(sums), size=len(sums)) for _ in range(_RESAMPLES))
    low, high = np.percentile([sums[drawn].sum() / counts[drawn].sum() for drawn in draws], [2.5, 97.5])
    return float(low), float(high)
