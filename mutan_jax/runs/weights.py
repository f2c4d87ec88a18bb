"""The weights in a run's checkpoints, or in an export's safetensors."""

import jax
import numpy as np
import safetensors.numpy
from flax import traverse_util

from mutan_jax.errors import UserError, first_few
from mutan_jax.parallel import devices
from mutan_jax.runs.spec import Spec
from mutan_jax.storage.hub import WEIGHTS
from mutan_jax.storage.paths import AnyPath
from mutan_jax.storage.reading import read_bytes
from mutan_jax.storage.writing import write_atomically
from mutan_jax.training.checkpoints import SERIES, Checkpoint, require_best
from mutan_jax.training.step import Variables


def is_export(folder: AnyPath) -> bool:
    return (folder / WEIGHTS).exists() and not (folder / "checkpoints").exists()


def write_safetensors(folder: AnyPath, step: int, variables: Variables) -> None:
    tensors = traverse_util.flatten_dict(dict(variables), sep="/") | {"step": step}
    write_atomically(
        folder / WEIGHTS, safetensors.numpy.save({name: np.array(x, order="C") for name, x in tensors.items()})
    )


def _read_safetensors(file: AnyPath, template: Variables) -> tuple[int, Variables]:
    try:
        tensors = safetensors.numpy.load(read_bytes(file))
    except safetensors.SafetensorError as error:
        raise UserError(f"{file} is damaged or cut short: {error}") from error
    shapes = {name: x.shape for name, x in traverse_util.flatten_dict(dict(template), sep="/").items()} | {"step": ()}
    if misfits := [name for name in shapes | tensors if name not in tensors or tensors[name].shape != shapes.get(name)]:
        raise UserError(f"{file} does not fit the run's config and vocabulary, at {first_few(misfits)}.")
    return int(tensors.pop("step")), jax.device_put(
        traverse_util.unflatten_dict(tensors, sep="/"), devices.replicated()
    )


def saved_steps(folder: AnyPath, spec: Spec) -> dict[str, list[int]]:
    """Refuses a run whose default weights are lost or damaged."""
    if is_export(folder):
        return {"exported": [read_weights(folder, spec)[0]]}
    steps = {name: sorted(Checkpoint(folder, name).steps()) for name in SERIES}
    if any(steps.values()):
        read_weights(folder, spec)
    return {name: each for name, each in steps.items() if each}


def read_weights(folder: AnyPath, spec: Spec, step: int | None = None) -> tuple[int, Variables]:
    """Returns a step and its variables: by default those that did best on validation, or before any the latest."""
    held: set[int] = set()
    if is_export(folder):
        own_step, variables = _read_safetensors(folder / WEIGHTS, spec.template())
        if step in (None, own_step):
            return own_step, variables
        held.add(own_step)
    if step is None and "val" not in spec.config.trained_splits:
        require_best(folder)
    for name in SERIES if step is None else reversed(SERIES):  # So a step gets past a damaged default that shares it.
        checkpoint = Checkpoint(folder, name)
        steps = checkpoint.steps()
        held.update(steps)
        if steps and step in (None, *steps):
            step = step or checkpoint.step
            return step, checkpoint.restore({"variables": spec.template()}, step=step)["variables"]
    if not held:
        raise UserError(
            f"There are no weights in {folder / 'checkpoints'}, and no {folder / WEIGHTS}. "
            "Train until the first checkpoint, or if they were deleted, restore them from a copy."
        )
    raise UserError(f"{folder} has no weights of step {step}. It has {first_few(sorted(held, reverse=True))}.")
