"""What the model is asked to predict for a training question."""

import collections
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np
from jaxtyping import Float, Int

from mutan_jax.errors import unknown
from mutan_jax.metrics import consensus

TargetKind = Literal["commonest", "sampled", "soft"]
TARGETS = get_args(TargetKind)


class Targets(NamedTuple):
    """For each question a distribution over a few answers. Unused places have weight 0."""

    labels: Int[np.ndarray, "questions k"]
    weights: Float[np.ndarray, "questions k"]

    def take(self, rows: np.ndarray) -> Targets:
        return Targets(self.labels.take(rows, axis=0), self.weights.take(rows, axis=0))

    def sample(self, generator: np.random.Generator) -> Targets:
        """Draws one answer per question."""
        totals = self.weights.cumsum(axis=1, dtype=np.float64)
        places = (totals <= generator.random((len(totals), 1)) * totals[:, -1:]).sum(axis=1, keepdims=True)
        return Targets(np.take_along_axis(self.labels, places, axis=1), np.ones(places.shape, np.float32))


def make_targets(
    kind: str, commonest: Sequence[str], given: Iterable[Sequence[str]], classes: Sequence[str], raw: bool = False
) -> Targets:
    """Builds the targets of questions whose commonest answer is one of `classes`.

    `commonest` is that answer alone. `sampled` is uniform over the answers that more than three people gave (section
    4.2). `soft` weights each answer by the accuracy that it would earn. Where these leave none, the commonest stands.
    Unless they are `raw`, a question's weights sum to 1.
    """
    if kind not in TARGETS:
        raise unknown("kind of targets", kind, TARGETS)
    ids = {answer: index for index, answer in enumerate(classes)}

    def weigh(answers: Sequence[str]) -> dict[str, float]:
        counts = collections.Counter(answer for answer in answers if answer in ids)
        if kind == "sampled":
            return {answer: 1.0 for answer, count in counts.items() if count > 3}
        return {answer: consensus(count, len(answers)) for answer, count in counts.items() if len(answers) > 1}

    if kind == "commonest":
        distributions = [{answer: 1.0} for answer in commonest]
    else:
        distributions = [weigh(answers) or {answer: 1.0} for answer, answers in zip(commonest, given, strict=True)]
    shape = len(distributions), max(map(len, distributions))
    labels, weights = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
    for row, distribution in enumerate(distributions):
        for place, (answer, weight) in enumerate(distribution.items()):
            labels[row, place], weights[row, place] = ids[answer], weight
    return Targets(labels, weights if raw else weights / weights.sum(axis=1, keepdims=True))
