"""One training step, as a pure function."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jaxtyping import Array, Float, Key, PyTree

from mutan_jax.aliases import Batch
from mutan_jax.nn.collectives import local_rows, psum, varying_like
from mutan_jax.nn.dropout import typed
from mutan_jax.nn.masking import fill_masked_rows, valid_rows
from mutan_jax.nn.microbatches import accumulate
from mutan_jax.nn.precision import matmul_precision

Variables = Mapping[str, Any]
# Takes (variables, batch, one dropout key per row). Returns per-row values by name; the one called "loss" is minimised.
LossFunction = Callable[[Variables, Batch, Key[Array, "batch"]], dict[str, Float[Array, "batch"]]]


@struct.dataclass
class TrainState:
    step: Array  # The number of steps taken.
    variables: Variables  # Only the collection "params" is trained.
    optimizer_state: PyTree
    key: Key[Array, ""]  # Never changes: each step's randomness is derived from it.
    optimizer: optax.GradientTransformation = struct.field(pytree_node=False)


def create_state(variables: Variables, optimizer: optax.GradientTransformation, key: Key[Array, ""]) -> TrainState:
    """Returns the state before the first step. `variables` are what a model's `init` returns."""
    return TrainState(jnp.zeros((), jnp.int32), variables, optimizer.init(variables["params"]), typed(key), optimizer)


def train_step(
    state: TrainState,
    batch: Batch,
    loss: LossFunction,
    axis_name: str | None = None,
    microbatches: int = 1,
) -> tuple[TrainState, dict[str, Array]]:
    """Returns the next state, and the batch's mean of each value that `loss` returns.

    Rows where `batch["valid"]`, if given, is false count for nothing, whatever they hold. Without a valid row, the
    means and the gradient are 0.

    Under `pmap` or `shard_map`, pass the `axis_name` over which the batch is split: the result is then that of the
    whole batch. `loss` returns values for this device's rows or, as a ranking loss does, for those of all devices.

    With `microbatches`, `loss` sees that many parts of the batch in turn, and their gradients are added up. A ranking
    loss needs the whole batch for its negatives, so give that number to `batch_scores` and not here.
    """
    with matmul_precision():
        gradients, means = local_gradients(state, fill_masked_rows(batch), loss, axis_name, microbatches)
    if "valid" in batch:  # A device with no valid row ran on zeros, where a loss need not be finite.
        has_rows = jnp.any(batch["valid"])
        gradients = jax.tree.map(lambda x: jnp.where(has_rows | jnp.isfinite(x), x, 0), gradients)
    return apply_gradients(state, psum(gradients, axis_name)), means


def local_gradients(
    state: TrainState,
    batch: Batch,
    loss: LossFunction,
    axis_name: str | None,
    microbatches: int,
    places: Array | None = None,
) -> tuple[PyTree, dict[str, Array]]:
    """Returns this device's term of the gradient, and the means over all devices. Masked rows must be finite.

    `places` are those of the rows in the global batch, unless the devices have them in order.
    """
    valid = valid_rows(batch)
    step_key = jax.random.fold_in(state.key, state.step)
    places = local_rows(len(valid), axis_name) if places is None else places
    keys = jax.vmap(jax.random.fold_in, (None, 0))(step_key, places)
    count = psum(valid.sum(), axis_name).clip(1)

    def share_of_means(params: PyTree, batch: Batch, keys: Array, valid: Array) -> tuple[Array, dict]:
        outputs = loss({**state.variables, "params": params}, batch, keys)
        per_row = {name: _local_values(name, values, len(valid), axis_name) for name, values in outputs.items()}
        shares = {name: jnp.sum(values, dtype=jnp.float32, where=valid) / count for name, values in per_row.items()}
        return shares["loss"], shares

    # Under `check_vma`, the gradient of replicated parameters would come summed over the devices already.
    params = varying_like(state.variables["params"], keys)
    terms = functools.partial(jax.grad(share_of_means, has_aux=True), params)
    gradients, shares = accumulate(terms, (batch, keys, valid), microbatches)
    return gradients, psum(shares, axis_name)


def apply_gradients(state: TrainState, gradients: PyTree) -> TrainState:
    params = state.variables["params"]
    updates, optimizer_state = state.optimizer.update(gradients, state.optimizer_state, params)
    variables = {**state.variables, "params": optax.apply_updates(params, updates)}
    return TrainState(state.step + 1, variables, optimizer_state, state.key, state.optimizer)


def _local_values(name: str, values: Array, rows: int, axis_name: str | None) -> Float[Array, "rows"]:
    """Returns one value for each of this device's rows. Any other shape would broadcast against the mask."""
    values = jnp.asarray(values)
    all_rows = rows if axis_name is None else rows * jax.lax.axis_size(axis_name)
    if values.shape[:1] not in [(rows,), (all_rows,)] or values.size != len(values):
        shapes = f"{(rows,)}" if all_rows == rows else f"{(rows,)} for this device or {(all_rows,)} for all"
        raise ValueError(f"The loss's {name!r} must be one value per row, of shape {shapes}, not {values.shape}.")
    values = values.ravel()
    return values if len(values) == rows else values[local_rows(rows, axis_name)]
