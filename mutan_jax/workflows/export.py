"""A run in forms that travel: safetensors for `load`, and a program that needs nothing but JAX."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from mutan_jax.aliases import Origin
from mutan_jax.nn.backend import as_for_an_accelerator
from mutan_jax.nn.precision import matmul_precision
from mutan_jax.runs.record import OWN_BACKBONE, new_folder
from mutan_jax.runs.run import Run
from mutan_jax.runs.weights import write_safetensors
from mutan_jax.storage.hub import CONFIG, WEIGHTS
from mutan_jax.storage.outputs import require_new_folder
from mutan_jax.storage.paths import AnyPath, PathLike, as_path, without_paths
from mutan_jax.storage.reading import read_bytes, read_json
from mutan_jax.storage.writing import write_atomically, write_json
from mutan_jax.workflows.load import load

logger = logging.getLogger(__name__)

PROGRAM = "model.jax"
_PLATFORMS = ("cpu", "cuda", "rocm", "tpu")


def export(run: PathLike, out: PathLike, step: int | None = None) -> None:
    """Writes a run's weights, config and vocabularies to the new folder `out`, with its model as a `jax.export`."""
    require_new_folder(out)
    loaded = load(run, step=step)
    folder = as_path(out)
    with new_folder(folder):
        with _no_source_locations(), as_for_an_accelerator(), matmul_precision(loaded.config.compute_dtype):
            write_atomically(folder / PROGRAM, bytes(_program(loaded).serialize()))
        write_safetensors(folder, loaded.step, loaded.variables)
        config = loaded.config.override(without_paths(loaded.config.dotted()))
        origin = _with_own_backbone(loaded.spec.origin, folder)
        record = loaded.record.recovered().derived("export", config=config, origin=origin)
        dataclasses.replace(record, data=None).write(folder)
    logger.info("Exported step %d of %s to %s", loaded.step, run, out)


def _with_own_backbone(origin: Origin, folder: AnyPath) -> dict[str, Any]:
    """A backbone that is not on the hub is copied, as its path would mean nothing elsewhere."""
    if "backbone" not in origin or "revision" in origin:
        return origin
    source, copy = as_path(origin["backbone"]), folder / OWN_BACKBONE
    if not source.is_dir():
        logger.warning("The backbone %s is no longer there. To use photos, copy it to %s.", source, copy)
    else:
        config = read_json(source / CONFIG) if (source / CONFIG).exists() else {}
        write_json(copy / CONFIG, without_paths(config))
        write_atomically(copy / WEIGHTS, read_bytes(source / WEIGHTS))
    return origin | {"backbone": OWN_BACKBONE}


@contextlib.contextmanager
def _no_source_locations() -> Iterator[None]:
    """JAX notes in a program the file and the line of each operation."""
    option = "jax_traceback_in_locations_limit"
    before = getattr(jax.config, option)
    jax.config.update(option, 0)
    try:
        yield
    finally:
        jax.config.update(option, before)


def _program(run: Run) -> jax.export.Exported:
    function, axes = run.spec.program(jax.device_get(run.variables))
    texts, images = jax.export.symbolic_shape(axes)
    return jax.export.export(jax.jit(function), platforms=_PLATFORMS)(
        jax.ShapeDtypeStruct((texts, run.config.text.max_words), np.int32),
        jax.ShapeDtypeStruct((images, *run.spec.shape), np.float32),
    )
