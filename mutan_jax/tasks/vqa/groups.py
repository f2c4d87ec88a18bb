"""Putting the questions about one image side by side, so that the work on the image is done once for them."""

import numpy as np
from jaxtyping import Int

_WIDEST = 32


def by_image(images: Int[np.ndarray, "questions"], image_cost: float) -> Int[np.ndarray, "groups width"]:
    """Returns the questions' numbers, in rows of one image each. A row that is not full repeats its last.

    The width is the cheapest, where a place costs 1 and a row `image_cost`.

    >>> by_image(np.array([7, 3, 7, 7, 3]), image_cost=10).tolist()
    [[1, 4, 4], [0, 2, 3]]
    """
    order = np.argsort(images, kind="stable")
    _, starts, counts = np.unique(images[order], return_index=True, return_counts=True)
    width = min(range(1, _WIDEST + 1), key=lambda width: (image_cost + width) * np.ceil(counts / width).sum())
    firsts = np.flatnonzero((np.arange(len(images)) - starts.repeat(counts)) % width == 0)
    return order[np.minimum(firsts[:, None] + np.arange(width), np.append(firsts[1:], len(images))[:, None] - 1)]
