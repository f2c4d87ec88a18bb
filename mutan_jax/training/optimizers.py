"""The config's `optimizer` section, which builds optax objects."""

from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import PyTree

from mutan_jax.nn.collectives import psum
from mutan_jax.nn.fields import Count, NonNegative, Positive
from mutan_jax.training.sections import Section

_BETAS = 0.9, 0.999  # Adam's own.
_LEAST_BETAS = 0.7, 0.9
_EPOCHS_REMEMBERED = 1, 3


class Optimizer(Section):
    name: Literal["adam", "sgd", "rmsprop"] = "adam"
    learning_rate: Positive = 1e-4
    base_batch_size: Count = 0
    batch_rule: Literal["rate_and_betas", "rate"] = "rate_and_betas"
    schedule: Literal["constant", "cosine", "linear"] = "constant"
    warmup_steps: Count = 0
    weight_decay: NonNegative = 0.0
    clip_norm: NonNegative = 0.0

    def build_schedule(self, total_steps: int, batch_size: int) -> optax.Schedule:
        """A linear warm-up, and then a constant rate or one that falls to 0 at the last step."""
        peak, remaining = self.learning_rate, max(1, total_steps - self.warmup_steps)
        if self.base_batch_size:  # These keep the noise per example: Goyal et al. (2017), Malladi et al. (2022).
            peak *= (batch_size / self.base_batch_size) ** (1 if self.name == "sgd" else 0.5)
        after_warmup = {
            "constant": optax.constant_schedule(peak),
            "cosine": optax.cosine_decay_schedule(peak, remaining),
            "linear": optax.linear_schedule(peak, 0, remaining),
        }[self.schedule]
        if not self.warmup_steps:
            return after_warmup
        return optax.join_schedules(
            [optax.linear_schedule(0, peak, self.warmup_steps), after_warmup], [self.warmup_steps]
        )

    def betas(self, batch_size: int, examples: int) -> tuple[float, float]:
        """A large batch leaves an epoch few steps. Adam would then divide by the large first gradients to the end."""
        if self.batch_rule == "rate" or not 0 < self.base_batch_size < batch_size:
            return _BETAS
        wanted = (1 - batch_size / (epochs * examples) for epochs in _EPOCHS_REMEMBERED)
        first, second = np.clip(list(wanted), _LEAST_BETAS, _BETAS).tolist()
        return first, second

    def build(
        self, schedule: optax.Schedule, betas: tuple[float, float], axis_name: str | None = None
    ) -> optax.GradientTransformation:
        """Weight decay is decoupled from the gradient, so `adam` with it is AdamW. `axis_name` is that of shards."""
        adam = optax.scale_by_adam(*betas)
        direction = {"adam": adam, "rmsprop": optax.scale_by_rms(), "sgd": optax.trace(decay=0.9)}
        return optax.chain(
            _clip(self.clip_norm, axis_name) if self.clip_norm else optax.identity(),
            direction[self.name],
            optax.add_decayed_weights(self.weight_decay) if self.weight_decay else optax.identity(),
            optax.scale_by_learning_rate(schedule),
        )


def _clip(limit: float, axis_name: str | None) -> optax.GradientTransformation:
    """Is `optax.clip_by_global_norm`, with the norm over all shards."""

    def clipped(gradients: PyTree, _: PyTree) -> PyTree:
        norm = jnp.sqrt(psum(optax.tree.norm(gradients, squared=True), axis_name))
        return jax.tree.map(lambda x: jnp.where(norm < limit, x, x / norm * limit), gradients)

    return optax.stateless(clipped)
