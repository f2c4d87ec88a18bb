"""What a fusion holds and does, counted without running it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from mutan_jax.nn.backend import as_for_an_accelerator
from mutan_jax.nn.foreign import dropout_by_example


class Cost(NamedTuple):
    parameters: int
    flops: int  # Of a forward pass without dropout, as XLA counts them: a multiplication and an addition are two.


def count_values(tree: Any) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(tree))


def cost(fusion: nn.Module, q_shape: tuple[int, ...], v_shape: tuple[int, ...]) -> Cost:
    """Counts the parameters that learn, and the FLOP for inputs of shapes such as (8, 1, 2400) and (8, 196, 2048)."""
    inputs = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in (q_shape, v_shape)]
    variables = jax.eval_shape(dropout_by_example(fusion.init), jax.random.key(0), *inputs)
    parameters = count_values(variables.get("params")) - getattr(fusion, "masked_out", 0)
    return Cost(parameters, count_flops(fusion.apply, variables, *inputs))


def count_flops(function: Callable[..., Any], *arguments: Any) -> int:
    # Not every backend counts before it compiles, and XLA counts the body of a CPU's loops only once.
    with jax.default_device(jax.local_devices(backend="cpu")[0]), as_for_an_accelerator():
        counts = jax.jit(dropout_by_example(lambda *arguments: function(*arguments))).lower(*arguments).cost_analysis()
    return int((counts or {}).get("flops", 0))
