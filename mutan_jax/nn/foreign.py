"""Letting ordinary Flax modules, which know nothing of `keys`, be parts of a model."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import traverse_util

from mutan_jax.errors import UserError, first_few
from mutan_jax.nn.dropout import Keys, keep_mask, keep_probability, site_keys

_STATE = "params", "constants"


def dropout_by_example[Method: Callable[..., Any]](method: Method) -> Method:
    """Within a method that takes `keys`, makes each `nn.Dropout` follow them as our own does."""
    signature = inspect.signature(method)

    @functools.wraps(method)
    def with_keys(*args: Any, **options: Any) -> Any:
        keys = signature.bind(*args, **options).arguments.get("keys")
        with nn.intercept_methods(functools.partial(_intercepted, keys)):
            return method(*args, **options)

    return with_keys  # type: ignore[return-value]


def _intercepted(keys: Keys, call: Callable[..., Any], args: Any, options: Any, context: Any) -> Any:
    module = context.module
    if not isinstance(module, nn.Dropout) or context.method_name != "__call__":
        return call(*args, **options)
    given = inspect.signature(nn.Dropout.__call__).bind(module, *args, **options).arguments
    x = given["inputs"]
    if given.get("deterministic", module.deterministic):
        return x
    own = site_keys(module, module.rate, x, keys)
    if own is None:
        return x
    shared = {axis % x.ndim for axis in module.broadcast_dims}
    shape = tuple(1 if axis in shared else size for axis, size in enumerate(x.shape))
    kept = jax.vmap(lambda key: keep_mask(key, module.rate, shape[1:] or (1,)))(own)[: shape[0]]
    return jnp.where(kept.reshape(shape), x / keep_probability(module.rate), 0)


def dropout_rng(keys: Keys) -> dict[str, Any]:
    """Is for a module that draws from Flax's rng itself. Unlike `keys`, its draws depend on the batch's layout."""
    return {} if keys is None else {"dropout": keys[0]}


def require_stateless(variables: Mapping[str, Any]) -> None:
    for collection in variables.keys() - _STATE:
        modules = sorted({"/".join(path[:-1]) for path in traverse_util.flatten_dict(variables[collection])})
        raise UserError(
            f"{first_few(modules)} keeps mutable state in {collection!r}, which would depend on how a batch is split "
            "among devices, and is not trained here. In place of BatchNorm, use LayerNorm or GroupNorm."
        )


def require_place(model: nn.Module, variables: Mapping[str, Any], *args: Any, **options: Any) -> None:
    """Refuses weights that a call of the model would pass over, as Flax does in silence."""
    declared = jax.eval_shape(lambda: model.init(jax.random.key(0), *args, **options))
    given, used = (
        traverse_util.flatten_dict({name: tree[name] for name in _STATE if name in tree}, sep="/")
        for tree in (variables, declared)
    )
    if unused := sorted(given.keys() - used.keys()):
        raise ValueError(
            f"This {type(model).__name__} has no place for {first_few(unused)}. "
            "For a run's weights, use `run.model`, or build the model with `make_model(run.config, ...)`."
        )


class WholeModel(nn.Module):
    """A call of the whole model refuses variables that it has no place for."""

    @nn.nowrap
    def apply(self, variables: Any, *args: Any, **options: Any) -> Any:
        if options.get("method") is None and variables:  # `init` gives none.
            require_place(self, variables, *args, **{name: options[name] for name in options.keys() - _OF_APPLY})
        return super().apply(variables, *args, **options)


_OF_APPLY = "rngs", "method", "mutable", "capture_intermediates"
