"""Losses, one value per example, in float32.

The ranking losses take a square matrix, in which `scores[i, j]` is that of caption i with image j and the diagonal
holds the true pairs, and a mask of the entries that are `negatives`. Pair i's loss is the sum over both directions:
its caption against other images (row i), and its image against other captions (column i).
A score of -inf is masked: it is no negative, and a pair whose own score it is has no loss.
With a `shard`, each device gives only its own rows of both matrices, and gets the loss of those pairs.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, Key

from mutan_jax.nn.collectives import pmax, psum
from mutan_jax.nn.precision import at_least_float32
from mutan_jax.nn.registry import Registry

Scores = Float[Array, "batch batch"]
Negatives = Bool[Array, "batch batch"]


class Shard(NamedTuple):
    """The rows of the matrix that this device holds. A place past the last marks padding, which has no negatives."""

    places: Int[Array, "rows"]
    axis_name: str | None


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


def binary_answer_loss(
    logits: Float[Array, "batch answers"], targets: Float[Array, "batch answers"]
) -> Float[Array, "batch"]:
    """Returns the sum over the answers of the binary cross-entropy, for `targets` from 0 to 1 (Teney et al., 2018).

    An answer whose logit is -inf is ruled out, and adds nothing.
    """
    possible = ~jnp.isneginf(logits)
    losses = optax.sigmoid_binary_cross_entropy(jnp.where(possible, at_least_float32(logits), 0), targets)
    return losses.sum(axis=-1, where=possible)


def negatives_mask(images: Int[Array, "batch"]) -> Negatives:
    """Takes the id of each pair's image, so that another caption of the same image is never a negative."""
    return images[:, None] != images[None, :]


def hinge_loss(
    scores: Scores, negatives: Negatives, margin: float = 0.5, shard: Shard | None = None
) -> Float[Array, "batch"]:
    """Returns the sum of max(0, margin - true score + negative's score) over all negatives."""
    return _total(way.sum(jax.nn.relu(margin + way.gaps)) for way in _both_ways(scores, negatives, shard))


def hardest_hinge_loss(
    scores: Scores, negatives: Negatives, margin: float = 0.5, shard: Shard | None = None
) -> Float[Array, "batch"]:
    """Returns the hinge at the best-scoring negative alone (Faghri et al., 2018)."""
    return _total(_hinge_at(way.gaps, way, margin) for way in _both_ways(scores, negatives, shard))


def sampled_hinge_loss(
    scores: Scores, negatives: Negatives, key: Key[Array, ""], margin: float = 0.5, shard: Shard | None = None
) -> Float[Array, "batch"]:
    """Returns the hinge at one negative image and one negative caption, drawn uniformly: m-CNN's own loss."""
    by_row, by_column = _both_ways(scores, negatives, shard)
    row_draws, column_draws = (jax.random.uniform(each, scores.shape[1:] * 2) for each in jax.random.split(key))
    own = slice(None) if shard is None else shard.places
    draws = (by_row, row_draws[own]), (by_column, column_draws[:, own])
    return _total(_hinge_at(jnp.where(jnp.isneginf(way.gaps), -1, drawn), way, margin) for way, drawn in draws)


def softmax_loss(
    scores: Scores, negatives: Negatives, temperature: float | Array = 1.0, shard: Shard | None = None
) -> Float[Array, "batch"]:
    """Returns the cross-entropy of picking the true pair out from its negatives."""

    def cross_entropy(way: _Direction) -> Array:
        may_be_learnt = isinstance(temperature, jax.Array)  # Its gradient would be 0 * -inf at each masked gap.
        logits = way.gaps / (jnp.where(jnp.isneginf(way.gaps), 1, temperature) if may_be_learnt else temperature)
        peak = way.max(logits).clip(0)  # The true pair's logit is 0.
        own_peak = peak[way.queries, 0]
        return own_peak + jnp.log(jnp.exp(-own_peak) + way.sum(jnp.exp(logits - peak)))

    return _total(map(cross_entropy, _both_ways(scores, negatives, shard)))


ANSWER_LOSSES = Registry[Callable]("loss", {"softmax": answer_loss, "bce": binary_answer_loss})
RANKING_LOSSES = Registry[Callable](
    "loss",
    {
        "sampled_hinge": sampled_hinge_loss,
        "hinge": hinge_loss,
        "hardest_hinge": hardest_hinge_loss,
        "softmax": softmax_loss,
    },
)


def register_answer_loss[Loss: Callable[[Array, Array], Array]](kind: str, loss: Loss) -> Loss:
    """Lets `answers.loss` name a function of logits and targets, both (batch, answers), that returns (batch,).

    The targets are the raw scores from 0 to 1, which need not sum to 1.
    """
    ANSWER_LOSSES.add(kind, loss)
    return loss


def register_ranking_loss[Loss: Callable[[Scores, Negatives], Array]](kind: str, loss: Loss) -> Loss:
    """Lets `loss.kind` name a function of scores and negatives, both (batch, batch), that returns (batch,)."""
    RANKING_LOSSES.add(kind, loss)
    return loss


def _total(directions: Iterable[Array]) -> Array:
    by_row, by_column = directions
    return by_row + by_column


class _Direction(NamedTuple):
    """`gaps` are each negative's score less the true pair's, and -inf in place of all that are no negatives."""

    gaps: Float[Array, "queries candidates"]
    axis_name: str | None  # Over which the candidates are spread.
    queries: Array | slice  # Those whose loss is this device's.

    def sum(self, x: Array) -> Array:
        return psum(x.sum(axis=-1), self.axis_name)[self.queries]

    def max(self, x: Array) -> Array:
        return pmax(x.max(axis=-1, keepdims=True), self.axis_name)


def _hinge_at(priority: Array, way: _Direction, margin: float) -> Array:
    """Takes the candidate of the highest priority, or the mean of those that tie."""
    chosen = ~(priority < way.max(priority))
    return way.sum(jnp.where(chosen, jax.nn.relu(margin + way.gaps), 0)) / way.sum(chosen)


def _both_ways(scores: Scores, negatives: Negatives, shard: Shard | None) -> tuple[_Direction, _Direction]:
    places, axis_name = shard or Shard(jnp.arange(len(scores)), None)
    if scores.shape != negatives.shape or scores.ndim != 2 or (not shard and len(scores) != scores.shape[1]):
        raise ValueError(f"The scores and the mask must be one square shape, not {scores.shape} and {negatives.shape}.")
    scores, size = at_least_float32(jnp.asarray(scores)), scores.shape[1]
    negatives = negatives & (places[:, None] != jnp.arange(size))
    true = jnp.take_along_axis(scores, places[:, None], axis=1, mode="clip")
    true = jnp.where(jnp.isneginf(true), jnp.inf, true)  # So that all gaps of a masked pair are -inf.
    all_true = psum(jnp.zeros(size, true.dtype).at[places].set(true[:, 0], mode="drop"), axis_name)
    return (
        _Direction(jnp.where(negatives, scores - true, -jnp.inf), None, slice(None)),
        _Direction(jnp.where(negatives, scores - all_true, -jnp.inf).T, axis_name, places),
    )
