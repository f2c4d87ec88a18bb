"""How a run does on a split, in the detail that a report shows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_CARDS = 6


class Card(NamedTuple):
    image: str
    text: str
    outcome: str
    expected: str = ""
    rival: str | None = None  # The image that was ranked first.


class Findings(NamedTuple):
    scores: dict[str, float]
    cards: dict[str, list[Card]]


def draw_cards(card: Callable[[int], Card], **verdicts: np.ndarray) -> dict[str, list[Card]]:
    """All runs draw in one order, so they tend to show the same examples."""
    order = np.random.default_rng(0).permutation(len(verdicts["right"]))
    return {verdict: list(map(card, order[rows[order]][:_CARDS].tolist())) for verdict, rows in verdicts.items()}
