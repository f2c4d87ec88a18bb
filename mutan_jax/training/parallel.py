"""The step over the devices of all hosts, in three modes that differ only in where the state lives."""

import dataclasses
import functools
from typing import Any

import einops
import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array, PyTree

from mutan_jax.aliases import Batch
from mutan_jax.nn.collectives import psum
from mutan_jax.parallel.devices import BATCH_AXIS
from mutan_jax.training.step import LossFunction, TrainState, apply_gradients, local_gradients

StepOutputs = tuple[TrainState, dict[str, Array], Array]

_WHOLE, _BY_ROW = PartitionSpec(), PartitionSpec(BATCH_AXIS)


class ParallelStep:
    """Is `train_step` in a `mode`, over a state of global arrays.

    Each device runs the loss on its own rows, so nothing crosses devices unless the loss asks for it. A step also
    carries some numbers from each host, `host_stats`, and gives all hosts their maxima, at no cost in waiting.

    Masked rows must be finite, as padding by repeats is. That saves the pass in which `train_step` overwrites them.

    Attributes:
        shardings: of the state, over `mesh`, which may be abstract.
        jitted: the step over global arrays, `(state, batch, host_stats)`, for the modes `jit` and `fsdp`.
    """

    def __init__(self, mode: str, mesh: Any, template: TrainState, loss: LossFunction, microbatches: int = 1) -> None:
        self._mode, self._mesh = mode, mesh
        self._options: dict[str, Any] = {"loss": loss, "axis_name": BATCH_AXIS, "microbatches": microbatches}
        self._specs = jax.tree.map(lambda x: _sharded(x.shape, mesh.size) if mode == "fsdp" else _WHOLE, template)
        self.shardings = jax.tree.map(functools.partial(NamedSharding, mesh), self._specs)
        self.by_row, self._whole = NamedSharding(mesh, _BY_ROW), NamedSharding(mesh, _WHOLE)
        self.jitted = jax.jit(
            self._over_mesh,
            in_shardings=(self.shardings, self.by_row, self.by_row),
            out_shardings=(self.shardings, self._whole, self._whole),
            donate_argnums=0,
        )
        self._pmapped = jax.pmap(self._on_replica, BATCH_AXIS, in_axes=(None, 0, 0), out_axes=None, donate_argnums=0)

    def __call__(self, state: TrainState, batch: Batch, host_stats: np.ndarray) -> StepOutputs:
        """Takes this host's rows of the batch."""
        devices = jax.local_device_count()
        inputs = batch, np.tile(host_stats, (devices, 1))
        if self._mode != "pmap":
            return self.jitted(state, *multihost_utils.host_local_array_to_global_array(inputs, self._mesh, _BY_ROW))
        # Unlike `jit`, `pmap` takes and returns each host's own arrays.
        stacked = jax.tree.map(lambda x: einops.rearrange(x, "(d b) ... -> d b ...", d=devices), inputs)
        state, means, host_stats = self._pmapped(self._local(state), *stacked)
        return multihost_utils.host_local_array_to_global_array(state, self._mesh, _WHOLE), means, host_stats

    def on_this_host(self, tree: PyTree) -> PyTree:
        """Returns a whole copy of part of the state, which this host can use without the others."""
        return self._local(jax.device_put(tree, self._whole))

    def _local(self, tree: PyTree) -> PyTree:
        return multihost_utils.global_array_to_host_local_array(tree, self._mesh, _WHOLE)

    def _on_replica(self, state: TrainState, batch: Batch, host_stats: Array) -> StepOutputs:
        gradients, means = local_gradients(state, batch, **self._options)
        return apply_gradients(state, psum(gradients, BATCH_AXIS)), means, jax.lax.pmax(host_stats[0], BATCH_AXIS)

    def _over_mesh(self, state: TrainState, batch: Batch, host_stats: Array) -> StepOutputs:
        """The optimiser runs outside `shard_map`, where a norm over sharded gradients is that of the whole."""
        specs = dataclasses.replace(self._specs, optimizer_state=None)

        def on_device(state: TrainState, batch: Batch, host_stats: Array) -> tuple[PyTree, dict[str, Array], Array]:
            gradients, means = local_gradients(jax.tree.map(_gathered, state, specs), batch, **self._options)
            summed = jax.tree.map(_summed, gradients, specs.variables["params"])
            return summed, means, jax.lax.pmax(host_stats[0], BATCH_AXIS)

        gradients, means, host_stats = jax.shard_map(
            on_device,
            mesh=self._mesh,
            in_specs=(specs, _BY_ROW, _BY_ROW),
            out_specs=(specs.variables["params"], _WHOLE, _WHOLE),
            check_vma=False,
        )(dataclasses.replace(state, optimizer_state=None), batch, host_stats)
        return apply_gradients(state, gradients), means, host_stats


def _sharded(shape: tuple[int, ...], devices: int) -> PartitionSpec:
    """Cuts the longest axis that divides among the devices. Vectors are too small to be worth it."""
    axes = [axis for axis, size in enumerate(shape) if size % devices == 0]
    if len(shape) < 2 or devices == 1 or not axes:
        return _WHOLE
    return PartitionSpec(*[None] * max(axes, key=shape.__getitem__), BATCH_AXIS)


def _gathered(shard: Array, spec: PartitionSpec) -> Array:
    return jax.lax.all_gather(shard, BATCH_AXIS, axis=len(spec) - 1, tiled=True) if spec else shard


def _summed(gradient: Array, spec: PartitionSpec) -> Array:
    if not spec:
        return psum(gradient, BATCH_AXIS)
    return jax.lax.psum_scatter(gradient, BATCH_AXIS, scatter_dimension=len(spec) - 1, tiled=True)
