"""A run in forms that travel: safetensors for `load`, and a program that needs nothing but JAX."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from mutan_jax.nn.backend import as_for_an_accelerator
from mutan_jax.nn.precision import matmul_precision
from mutan_jax.runs.record import OWN_FOLDERS, new_folder
from mutan_jax.runs.run import Run
from mutan_jax.runs.spec import Spec
from mutan_jax.runs.weights import write_safetensors
from mutan_jax.storage.outputs import require_new_folder
from mutan_jax.storage.paths import AnyPath, PathLike, as_path, without_paths
from mutan_jax.storage.pretrained import Pretrained
from mutan_jax.storage.writing import write_atomically
from mutan_jax.text.tower import ROLE, PretrainedText
from mutan_jax.workflows.load import load
from mutan_jax.workflows.model_card import CARD, model_card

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
        record = loaded.record.recovered().derived("export", config=config, **_with_own_copies(loaded.spec, folder))
        write_atomically(folder / CARD, model_card(loaded, record).encode())
        dataclasses.replace(record, data=None).write(folder)
    logger.info("Exported step %d of %s to %s", loaded.step, run, out)


def _with_own_copies(spec: Spec, folder: AnyPath) -> dict[str, Any]:
    """A backbone or a text tower that is not on the hub is copied, as its path would mean nothing elsewhere."""
    origins = {"backbone": dict(spec.origin), ROLE: dict(spec.tower.origin if spec.tower else {})}
    copies: dict[str, str] = {}  # One folder may hold both.
    for (role, origin), own in zip(origins.items(), OWN_FOLDERS, strict=True):
        if role in origin and "revision" not in origin:
            source = origin[role]
            if not as_path(source).is_dir():
                logger.warning("The %s %s is no longer there. To use it, copy it to %s.", role, source, folder / own)
            elif source not in copies:
                Pretrained(role, source).copy_to(folder / own)
            origin[role] = copies.setdefault(source, own)
    return {"origin": origins["backbone"], "tower": spec.tower and PretrainedText(origins[ROLE])}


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
    read = run.spec.reader.from_ids()
    return jax.export.export(jax.jit(lambda tokens, features: function(read(tokens), features)), platforms=_PLATFORMS)(
        jax.ShapeDtypeStruct((texts, run.spec.reader.max_tokens), np.int32),
        jax.ShapeDtypeStruct((images, *run.spec.shape), np.float32),
    )
