"""The config's `optimizer` section, which builds optax objects."""

import fnmatch
import functools
import math
from collections.abc import Callable, Mapping
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import traverse_util
from jaxtyping import PyTree

from mutan_jax.errors import UserError, unknown
from mutan_jax.nn.collectives import psum
from mutan_jax.nn.fields import Count, NonNegative, Positive
from mutan_jax.nn.registry import Registry
from mutan_jax.training.sections import Section

_BETAS = 0.9, 0.999  # Adam's own.
_LEAST_BETAS = 0.7, 0.9
_EPOCHS_REMEMBERED = 1, 3
# Those that are built in give only the direction of a step.
OPTIMIZERS = Registry[Callable](
    "optimizer",
    {"adam": optax.scale_by_adam, "rmsprop": optax.scale_by_rms, "sgd": functools.partial(optax.trace, 0.9)},
)


class Optimizer(Section):
    name: str = "adam"
    learning_rate: Positive = 1e-4
    base_batch_size: Count = 0
    batch_rule: Literal["rate_and_betas", "rate"] = "rate_and_betas"
    schedule: Literal["constant", "cosine", "linear"] = "constant"
    warmup_steps: Count = 0
    weight_decay: NonNegative = 0.0
    clip_norm: NonNegative = 0.0
    rates: str = ""

    def build_schedule(self, total_steps: int, batch_size: int) -> optax.Schedule:
        """A linear warm-up, and then a constant rate or one that falls to 0 at the last step."""
        peak, remaining = self.learning_rate, max(1, total_steps - self.warmup_steps)
        if self.base_batch_size:  # These keep the noise per example: Goyal et al. (2017), Malladi et al. (2022).
            peak = peak * (batch_size / self.base_batch_size) ** (1 if self.name == "sgd" else 0.5)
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
        clip = _clip(self.clip_norm, axis_name) if self.clip_norm else optax.identity()
        if self.is_elementwise:
            steps = (
                optax.scale_by_adam(*betas) if self.name == "adam" else OPTIMIZERS[self.name](),
                optax.add_decayed_weights(self.weight_decay) if self.weight_decay else optax.identity(),
                optax.scale_by_learning_rate(schedule),
            )
            optimizer = optax.chain(clip, *steps)
        else:
            optimizer = optax.chain(clip, OPTIMIZERS[self.name](schedule))
        return scaled_by_path(optimizer, read_rates(self.rates)) if self.rates else optimizer

    @property
    def is_elementwise(self) -> bool:
        """Only then may it see the parameters flattened and in shards."""
        return self.name in OPTIMIZERS.built_in


def register_optimizer[Make: Callable[..., optax.GradientTransformation]](name: str, make: Make) -> Make:
    """Lets `optimizer.name` name a function from a schedule of rates to an Optax optimiser, such as `optax.lion`."""
    OPTIMIZERS.add(name, make)
    return make


def read_rates(text: str) -> dict[str, float]:
    """Reads `encoder=0,fusion/q=0.1`."""
    try:
        rates = {
            path.strip(): float(rate) for path, _, rate in (item.rpartition("=") for item in text.split(",") if text)
        }
    except ValueError:
        rates = {"": 0}
    if not all(path and 0 <= rate < math.inf for path, rate in rates.items()):
        raise UserError(f"The config key optimizer.rates must be like encoder=0,fusion/q=0.1, not {text!r}.")
    return rates


def rates_by_path(params: PyTree, rates: Mapping[str, float]) -> PyTree:
    """Returns each parameter's factor: that of the last pattern that matches its path, or a module above it."""
    paths = list(traverse_util.flatten_dict(params, sep="/"))
    factors = dict.fromkeys(paths, 1.0)
    for pattern, rate in rates.items():
        matched = [path for path in paths if fnmatch.fnmatchcase(f"{path}/", f"{pattern.strip('/')}/*")]
        if not matched:
            raise unknown("path in optimizer.rates:", pattern, {*paths, *params})
        factors |= dict.fromkeys(matched, rate)
    return traverse_util.unflatten_dict(factors, sep="/")


def scaled_by_path(optimizer: optax.GradientTransformation, rates: Mapping[str, float]) -> optax.GradientTransformation:
    """Scales the updates of parameters by path, as in `{"encoder": 0, "fusion/q": 0.1}`. A path may have `*`.

    At 0 a parameter is frozen: it has no weight decay and no share in a clipped norm, and its gradient is not computed.
    """

    def update(gradients: PyTree, state: PyTree, params: PyTree = None) -> tuple[PyTree, PyTree]:
        factors = rates_by_path(gradients, rates)
        gradients = jax.tree.map(lambda x, factor: x if factor else jnp.zeros_like(x), gradients, factors)
        updates, state = optimizer.update(gradients, state, params)
        return jax.tree.map(jnp.multiply, updates, factors), state

    return optax.GradientTransformation(optimizer.init, update)


def _clip(limit: float, axis_name: str | None) -> optax.GradientTransformation:
    """Is `optax.clip_by_global_norm`, with the norm over all shards."""

    def clipped(gradients: PyTree, _: PyTree) -> PyTree:
        norm = jnp.sqrt(psum(optax.tree.norm(gradients, squared=True), axis_name))
        return jax.tree.map(lambda x: jnp.where(norm < limit, x, x / norm * limit), gradients)

    return optax.stateless(clipped)
