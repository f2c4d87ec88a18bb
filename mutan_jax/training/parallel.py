"""Steps over the devices of all hosts, in three modes that differ only in where the state lives.

A sharded array is flattened and padded, so that any shape divides among any number of devices.
"""

import dataclasses
import functools
from collections.abc import Collection
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.experimental import multihost_utils
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array, Float, PyTree

from mutan_jax.aliases import Batch
from mutan_jax.nn.collectives import all_gather, psum
from mutan_jax.nn.precision import matmul_precision
from mutan_jax.parallel.devices import BATCH_AXIS
from mutan_jax.training.checkpoints import Checkpoint
from mutan_jax.training.config import Config
from mutan_jax.training.step import TrainState, Variables, apply_gradients, local_gradients
from mutan_jax.training.task import Trainable
from mutan_jax.training.word_table import is_sharded_table, with_sharded_table

_WHOLE, _BY_DEVICE = PartitionSpec(), PartitionSpec(BATCH_AXIS)


class HostStats(NamedTuple):
    """What each host tells the others with a dispatch. All get the maxima, at no cost in waiting."""

    waited: float = 0.0  # Seconds, for input.
    seconds_per_step: float = 0.0
    stopping: float = False
    saving: float = False


class StepInputs(NamedTuple):
    """What a dispatch takes, each with a leading axis of devices."""

    table: Array | None  # The resident features.
    block: Batch
    host_stats: Array


class StepOutputs(NamedTuple):
    means: dict[str, Float[Array, "steps"]]
    host_stats: Array


class ParallelStep:
    """Is `train_step` for a run of a block's steps, over a state of global arrays.

    Each device runs the loss on its own rows, so nothing crosses devices unless the loss asks for it. Masked rows must
    be finite, as padding by repeats is. That saves the pass in which `train_step` overwrites them.

    Attributes:
        template: the state as the devices hold it, with its shardings over `mesh`, which may be abstract.
        saved: the shapes of what a checkpoint holds, which no layout changes.
        jitted: `(state, inputs, first, stop)`, for the modes `jit` and `fsdp`.
    """

    def __init__(self, task: Trainable, config: Config, mesh: Any, schedule: optax.Schedule) -> None:
        self._task, self._config, self.mesh = task, config, mesh
        self._shards = mesh.size if config.parallel != "pmap" and config.optimizer.is_elementwise else 1
        self._params_sharded = config.parallel == "fsdp" and self._shards > 1
        self._optimizer = config.build_optimizer(
            len(task.feature_rows), schedule, BATCH_AXIS if self._shards > 1 else None
        )
        self._whole = NamedSharding(mesh, _WHOLE)
        variables = task.template()
        self.saved = {
            "variables": variables,
            "optimizer_state": jax.eval_shape(self._optimizer.init, variables["params"]),
        }
        state = jax.eval_shape(self._laid_out, 0, self.saved)
        specs = self._specs(state)
        self._shardings = jax.tree.map(functools.partial(NamedSharding, mesh), specs)
        self.template = jax.tree.map(_abstract, state, self._shardings)

        def on_one(state: TrainState, inputs: StepInputs, first: Array, stop: Array) -> tuple[TrainState, StepOutputs]:
            return self.on_device(state, jax.tree.map(lambda x: x[0], inputs), first, stop)

        in_specs = specs, _BY_DEVICE, _WHOLE, _WHOLE
        mapped = jax.shard_map(on_one, mesh=mesh, in_specs=in_specs, out_specs=(specs, _WHOLE), check_vma=False)
        self.jitted = jax.jit(mapped, out_shardings=(self._shardings, self._whole), donate_argnums=0)
        self._pmapped = jax.pmap(
            self.on_device, BATCH_AXIS, in_axes=(None, 0, None, None), out_axes=None, donate_argnums=0
        )
        self._to_saved = jax.jit(self._unflattened, out_shardings=self._whole)

    def __call__(self, state: TrainState, inputs: StepInputs, first: int, stop: int) -> tuple[TrainState, StepOutputs]:
        bounds = np.int32(first), np.int32(stop)
        if self._config.parallel != "pmap":
            return self.jitted(state, inputs, *bounds)
        # Unlike `jit`, `pmap` takes and returns each host's own arrays.
        own = multihost_utils.global_array_to_host_local_array(inputs, self.mesh, _BY_DEVICE)
        state, outputs = self._pmapped(self.on_this_host(state), own, *bounds)
        return multihost_utils.host_local_array_to_global_array(state, self.mesh, _WHOLE), outputs

    def first_state(self, variables: Variables) -> TrainState:
        def create(variables: Variables) -> TrainState:
            return self._laid_out(
                0, {"variables": variables, "optimizer_state": self._optimizer.init(variables["params"])}
            )

        return jax.jit(create, out_shardings=self._shardings)(variables)

    def restored_state(self, latest: Checkpoint) -> TrainState:
        saved = latest.restore(self.saved, jax.tree.map(lambda _: self._whole, self.saved))
        return jax.jit(self._laid_out, out_shardings=self._shardings)(latest.step, saved)

    def to_saved(self, state: TrainState, names: Collection[str]) -> dict[str, PyTree]:
        """Returns whole copies of some of the trees of a checkpoint."""
        return self._to_saved({name: getattr(state, name) for name in names})

    def on_this_host(self, tree: PyTree) -> PyTree:
        """Takes arrays that are whole on each device, and returns them for this host to use without the others."""
        return multihost_utils.global_array_to_host_local_array(tree, self.mesh, _WHOLE)

    def on_device(
        self, state: TrainState, inputs: StepInputs, first: Array, stop: Array
    ) -> tuple[TrainState, StepOutputs]:
        """Is all that one device runs. The bounds are run-time values, so one program serves any run of the block."""
        steps, step = len(inputs.block["places"]), jax.jit(self._one_step)

        def advance(index: Array, carry: tuple[TrainState, dict[str, Array]]) -> tuple[TrainState, dict[str, Array]]:
            state, means = step(carry[0], inputs, index)
            return state, {name: values.at[index].set(means[name]) for name, values in carry[1].items()}

        with matmul_precision(self._config.compute_dtype):
            carry = state, {name: jnp.zeros(steps) for name in jax.eval_shape(step, state, inputs, first)[1]}
            state, means = advance(first, carry) if steps == 1 else jax.lax.fori_loop(first, stop, advance, carry)
        return state, StepOutputs(means, jax.lax.pmax(inputs.host_stats, BATCH_AXIS))

    def _one_step(self, state: TrainState, inputs: StepInputs, index: Array) -> tuple[TrainState, dict[str, Array]]:
        batch = {name: x[0] if len(x) == 1 else x[index] for name, x in inputs.block.items()}
        if inputs.table is not None:
            batch["features"] = inputs.table[batch["features"]].reshape(-1, *self._task.store.shape)
        batch["valid"] = batch["places"] < self._config.batch_size
        parts = 1 if self._task.relates_rows else self._config.accumulation
        loss = functools.partial(self._task.loss, axis_name=BATCH_AXIS)
        whole = self._for_the_loss(state, len(batch["places"])) if self._params_sharded else state
        gradients, means = local_gradients(whole, batch, loss, BATCH_AXIS, parts, batch["places"])
        if self._shards == 1:
            return apply_gradients(state, psum(gradients, BATCH_AXIS)), means
        gradients = jax.tree.map(self._summed_shard, gradients, is_leaf=is_sharded_table)
        if self._params_sharded:
            return apply_gradients(state, gradients), means
        own = jax.tree.map(self._own_shard, self._flat(state.variables["params"]))
        return self._gathered(apply_gradients(_with_params(state, own), gradients)), means

    def _laid_out(self, step: int, saved: dict[str, PyTree]) -> TrainState:
        variables, optimizer_state = saved["variables"], saved["optimizer_state"]
        params = self._flat(variables["params"])
        flat_state = jax.eval_shape(self._optimizer.init, params)
        optimizer_state = jax.tree.map(lambda x, to: self._flat(x) if to.ndim else x, optimizer_state, flat_state)
        state = TrainState(jnp.int32(step), variables, optimizer_state, seed_keys(self._config)[1], self._optimizer)
        return _with_params(state, params) if self._params_sharded else state

    def _specs(self, state: TrainState) -> TrainState:
        def cut(tree: PyTree) -> PyTree:
            return jax.tree.map(lambda x: _BY_DEVICE if x.ndim and self._shards > 1 else _WHOLE, tree)

        specs = dataclasses.replace(jax.tree.map(lambda _: _WHOLE, state), optimizer_state=cut(state.optimizer_state))
        return _with_params(specs, cut(state.variables["params"])) if self._params_sharded else specs

    def _flat(self, tree: PyTree) -> PyTree:
        if self._shards == 1:
            return tree
        return jax.tree.map(lambda x: jnp.pad(x.ravel(), (0, -x.size % self._shards)), tree)

    def _own_shard(self, flat: Array) -> Array:
        return flat.reshape(self._shards, -1)[jax.lax.axis_index(BATCH_AXIS)]

    def _summed_shard(self, gradient: Any) -> Array:
        if is_sharded_table(gradient):
            return gradient.shard
        return jax.lax.psum_scatter(self._flat(gradient), BATCH_AXIS, tiled=True)

    def _for_the_loss(self, state: TrainState, own_rows: int) -> TrainState:
        shards, shapes = state.variables["params"], self.saved["variables"]["params"]
        marked = with_sharded_table(shards, shapes, self._config, own_rows * self._shards, self._shards)
        return self._gathered(_with_params(state, marked))

    def _gathered(self, state: TrainState) -> TrainState:
        def whole(shard: Any, shape: jax.ShapeDtypeStruct) -> Any:
            return shard if is_sharded_table(shard) else _shaped(all_gather(shard, BATCH_AXIS), shape)

        shards, shapes = state.variables["params"], self.saved["variables"]["params"]
        return _with_params(state, jax.tree.map(whole, shards, shapes, is_leaf=is_sharded_table))

    def _unflattened(self, trees: dict[str, PyTree]) -> dict[str, PyTree]:
        return {
            name: jax.tree.map(lambda x, to: jnp.copy(_shaped(x, to)), trees[name], self.saved[name]) for name in trees
        }


def seed_keys(config: Config) -> Array:
    """Returns that of the first weights, and that of all steps."""
    return jax.random.split(jax.random.key(config.seed))


def _with_params(state: TrainState, params: PyTree) -> TrainState:
    return dataclasses.replace(state, variables={**state.variables, "params": params})


def _shaped(x: Array, template: jax.ShapeDtypeStruct) -> Array:
    return x.ravel()[: template.size].reshape(template.shape)


def _abstract(x: Any, sharding: NamedSharding) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding)
