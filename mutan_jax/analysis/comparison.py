"""Whether one run is better than another, or only luckier."""

import numpy as np
from jaxtyping import Float, Int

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
        _, owners, counts = np.unique(images, return_inverse=True, return_counts=True)
        interval = bootstrap_interval(np.bincount(owners, a)[None], np.bincount(owners, b)[None], counts)
        return means | {"interval": interval, "count": len(images), "images": len(counts)}

    return scored.report(of_some)


def bootstrap_interval(
    first: Float[np.ndarray, "seeds images"],
    second: Float[np.ndarray, "others images"],
    counts: Int[np.ndarray, "images"],
) -> tuple[float, float]:
    """Returns the 95% interval of a difference of means, from each image's sum of scores and number of examples.

    Whole images are redrawn, as the questions on a photo go together. So are each side's seeds.
    """
    random = np.random.default_rng(0)

    def difference() -> float:
        drawn = np.bincount(random.integers(len(counts), size=len(counts)), minlength=len(counts))
        ours, theirs = (random.choice(sums @ drawn, len(sums)).mean() for sums in (first, second))
        return (ours - theirs) / (counts @ drawn)

    low, high = np.percentile([difference() for _ in range(_RESAMPLES)], [2.5, 97.5])
    return float(low), float(high)
