"""Losses, one value per example, in float32.

The ranking losses take a square matrix, in which `scores[i, j]` is that of caption i with image j and the diagonal
holds the true pairs, and a mask of the entries that are `negatives`. Pair i's loss is the sum over both directions:
its caption against other images (row i), and its image against other captions (column i).
A score of -inf is masked: it is no negative, and a pair whose own score it is has no loss.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key

from mutan_jax.nn.precision import at_least_float32

Scores = Float[Array, "batch batch"]
Negatives = Bool[Array, "batch batch"]


def answer_loss(
    logits: Float[Array, "batch answers"],
    labels: Int[Array, "batch k"] | Int[Array, "batch"],
    weights: Float[Array, "batch k"] | None = None,
    smoothing: float = 0.0,
) -> Float[Array, "batch"]:
    """Returns the cross-entropy against one answer per row, or against `k` whose `weights` sum to 1.

    `smoothing` moves that share of the target evenly onto all answers. A logit of -inf rules its answer out: it gets
    none of that share, and the loss is finite unless a label puts weight on it.
    """
    possible = ~jnp.isneginf(logits)
    log_probabilities = jax.nn.log_softmax(at_least_float32(logits), where=possible)
    chosen = jnp.take_along_axis(log_probabilities, labels.reshape(len(logits), -1), axis=-1)
    if weights is not None:
        chosen = jnp.where(weights == 0, 0, chosen) * weights
    on_target = chosen.mean(axis=-1) if weights is None else chosen.sum(axis=-1)
    on_all = jnp.where(possible, log_probabilities, 0).mean(axis=-1)
    on_possible = on_all * (logits.shape[-1] / possible.sum(axis=-1).clip(1))
    return -(1 - smoothing) * on_target - smoothing * on_possible


def negatives_mask(images: Int[Array, "batch"]) -> Negatives:
    """Takes the id of each pair's image, so that another caption of the same image is never a negative."""
    return images[:, None] != images[None, :]


def hinge_loss(scores: Scores, negatives: Negatives, margin: float = 0.5) -> Float[Array, "batch"]:
    """Returns the sum of max(0, margin - true score + negative's score) over all negatives."""
    return _both_ways(lambda gaps: jax.nn.relu(margin + gaps).sum(axis=-1), scores, negatives)


def hardest_hinge_loss(scores: Scores, negatives: Negatives, margin: float = 0.5) -> Float[Array, "batch"]:
    """Returns the hinge at the best-scoring negative alone (Faghri et al., 2018)."""
    return _both_ways(lambda gaps: jax.nn.relu(margin + gaps.max(axis=-1)), scores, negatives)


def sampled_hinge_loss(
    scores: Scores, negatives: Negatives, key: Key[Array, ""], margin: float = 0.5
) -> Float[Array, "batch"]:
    """Returns the hinge at one negative image and one negative caption, drawn uniformly: m-CNN's own loss."""
    keys = iter(jax.random.split(key))  # One for each direction.

    def at_the_drawn(gaps: Array) -> Array:
        drawn = jnp.where(jnp.isneginf(gaps), -1, jax.random.uniform(next(keys), gaps.shape)).argmax(
            axis=-1, keepdims=True
        )
        return jax.nn.relu(margin + jnp.take_along_axis(gaps, drawn, axis=-1)[:, 0])

    return _both_ways(at_the_drawn, scores, negatives)


def softmax_loss(scores: Scores, negatives: Negatives, temperature: float | Array = 1.0) -> Float[Array, "batch"]:
    """Returns the cross-entropy of picking the true pair out from its negatives."""

    def cross_entropy(gaps: Array) -> Array:
        may_be_learnt = isinstance(temperature, jax.Array)  # Its gradient would be 0 * -inf at each masked gap.
        logits = gaps / (jnp.where(jnp.isneginf(gaps), 1, temperature) if may_be_learnt else temperature)
        return jax.nn.logsumexp(jnp.pad(logits, [(0, 0), (1, 0)]), axis=-1)  # The true pair's gap is 0.

    return _both_ways(cross_entropy, scores, negatives)


def _both_ways(loss: Callable[[Array], Array], scores: Scores, negatives: Negatives) -> Float[Array, "batch"]:
    """Gives `loss` each negative's score less the true pair's, and -inf in place of all that are no negatives."""
    if scores.ndim != 2 or not scores.shape == scores.shape[::-1] == negatives.shape:
        raise ValueError(f"The scores and the mask must be one square shape, not {scores.shape} and {negatives.shape}.")
    scores = at_least_float32(jnp.asarray(scores))
    negatives, true = negatives & ~jnp.eye(len(scores), dtype=bool), jnp.diagonal(scores)[:, None]
    true = jnp.where(jnp.isneginf(true), jnp.inf, true)  # So that all gaps of a masked pair are -inf.
    return loss(jnp.where(negatives, scores - true, -jnp.inf)) + loss(jnp.where(negatives.T, scores.T - true, -jnp.inf))
