"""Losses, one value per example, in float32."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


def answer_loss(
    logits: Float[Array, "batch answers"],
    labels: Int[Array, "batch k"] | Int[Array, "batch"],
    weights: Float[Array, "batch k"] | None = None,
    smoothing: float = 0.0,
) -> Float[Array, "batch"]:
    """Returns the cross-entropy against one answer per row, or against `k` whose `weights` sum to 1.

    `smoothing` moves that share of the target evenly onto all answers.
    """
    log_probabilities = jax.nn.log_softmax(logits.astype(jnp.promote_types(logits.dtype, jnp.float32)))
    chosen = jnp.take_along_axis(log_probabilities, labels.reshape(len(logits), -1), axis=-1)
    on_target = chosen.mean(axis=-1) if weights is None else (chosen * weights).sum(axis=-1)
    return -(1 - smoothing) * on_target - smoothing * log_probabilities.mean(axis=-1)
