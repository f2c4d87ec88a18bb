"""Ranks and recall in both directions of retrieval.

`scores[i, j]` is that of caption i with image j, and `owners[i]` is the image that caption i describes. A wrong
candidate that ties with the right one goes before it, as does a NaN, so a constant scorer ranks everything last.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from mutan_jax.aliases import Report

Block = tuple[Float[np.ndarray, "captions images"], Int[np.ndarray, "captions"]]

DIRECTIONS = ("sentence_retrieval", "image_retrieval")
CUTOFFS = 1, 5, 10


def recall(scores: Float[np.ndarray, "captions images"], owners: Int[np.ndarray, "captions"]) -> Report:
    """Returns `r1`, `r5` and `r10` in percent, and `median_rank`, for each direction.

    In `sentence_retrieval` an image is the query, and its rank is that of its best caption.

    >>> recall(np.array([[3, 1], [0, 5], [2, 4]]), np.array([0, 0, 1]))["sentence_retrieval"]
    {'r1': 50.0, 'r5': 100.0, 'r10': 100.0, 'median_rank': 1.5}
    """
    scores, owners = np.asarray(scores), np.asarray(owners)
    if scores.ndim != 2 or owners.shape != scores.shape[:1] or set(owners.tolist()) != set(range(scores.shape[1])):
        raise ValueError(f"Scores of shape {scores.shape} need an owner for each row, and a row for each column.")
    return recall_of_ranks(ranks_in_blocks(lambda: [(scores, owners)], scores.shape[1]))


def recall_of_ranks(ranks: Sequence[np.ndarray]) -> Report:
    return dict(zip(DIRECTIONS, map(_summary, ranks), strict=True))


def ranks_in_blocks(
    blocks: Callable[[], Iterable[Block]],
    images: int,
    concatenate: Callable[[Sequence[np.ndarray]], np.ndarray] = np.concatenate,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the ranks of both directions, for a matrix that comes some rows at a time. It calls `blocks` twice.

    Where hosts each have some of the rows, `concatenate` joins the arrays of them all.
    """
    best = np.full(images, -np.inf)
    image_ranks = []
    for scores, owners in blocks():
        own = scores[np.arange(len(owners)), owners]
        image_ranks.append(ranks_of_images(scores, owners))
        np.fmax.at(best, owners, own)
    best, wrong_before = concatenate([best[None]]).max(axis=0), np.zeros(images, int)
    for scores, owners in blocks():
        ahead = ~(scores < best)
        ahead[np.arange(len(owners)), owners] = False
        wrong_before += np.count_nonzero(ahead, axis=0)
    sentence_ranks = 1 + concatenate([wrong_before[None]]).sum(axis=0)
    return sentence_ranks, concatenate(image_ranks)


def ranks_of_best(scores: Float[np.ndarray, "queries k"], true: Bool[np.ndarray, "queries k"]) -> np.ndarray:
    """Returns where each query puts the best of its `true` candidates, from 1."""
    best = np.fmax.reduce(scores, axis=1, where=true, initial=-np.inf, keepdims=True)
    return 1 + np.count_nonzero(~(scores < best) & ~true, axis=1)


def ranks_of_images(scores: Float[np.ndarray, "captions images"], owners: Int[np.ndarray, "captions"]) -> np.ndarray:
    """Returns where each caption puts its own image, from 1."""
    return scores.shape[1] - np.count_nonzero(scores < np.take_along_axis(scores, owners[:, None], axis=1), axis=1)


def recall_sum(report: Report) -> float:
    """Returns the one number by which models are compared: R@1, R@5 and R@10 in both directions, added up."""
    return sum(report[direction][f"r{k}"] for direction in DIRECTIONS for k in CUTOFFS)


def _summary(ranks: np.ndarray) -> dict[str, float]:
    recalls = {f"r{k}": 100 * int((ranks <= k).sum()) / len(ranks) for k in CUTOFFS}
    return recalls | {"median_rank": float(np.median(ranks))}
