"""A run in forms that travel: safetensors for `load`, and a program that needs nothing but JAX."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from mutan_jax.config import dotted, make_config
from mutan_jax.files import (
    AnyPath,
    PathLike,
    as_path,
    read_bytes,
    read_json,
    without_paths,
    write_atomically,
    write_json,
)
from mutan_jax.hub import CONFIG, WEIGHTS
from mutan_jax.models import GruEncoder
from mutan_jax.outputs import require_new_folder
from mutan_jax.run import load
from mutan_jax.run.base import Run
from mutan_jax.run_folder import OWN_BACKBONE, new_folder
from mutan_jax.saved_weights import write_safetensors

logger = logging.getLogger(__name__)

PROGRAM = "model.jax"
_PLATFORMS = ("cpu", "cuda", "rocm", "tpu")


def export(run: PathLike, out: PathLike, step: int | None = None) -> None:
    """Writes a run's weights, config and vocabularies to the new folder `out`, with its model as a `jax.export`."""
    require_new_folder(out)
    loaded = load(run, step=step)
    with new_folder(folder := as_path(out)):
        with _no_source_locations():
            write_atomically(folder / PROGRAM, bytes(_program(loaded).serialize()))
        write_safetensors(folder, loaded.step, loaded.variables)
        config = make_config(**without_paths(dotted(loaded.config)))
        origin = _with_own_backbone(loaded.blueprint.origin, folder)
        blueprint = type(loaded.blueprint)(config, loaded.vocabulary, loaded.blueprint.shape, origin)
        dataclasses.replace(loaded.record.recovered().derived("export"), blueprint=blueprint, data=None).write(folder)
    logger.info("Exported step %d of %s to %s", loaded.step, run, out)


def _with_own_backbone(origin: dict[str, Any], folder: AnyPath) -> dict[str, Any]:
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
    """The model only ever sees one example, under `vmap`, so no module needs to know of symbolic sizes."""
    model, variables = run.model, jax.device_get(run.variables)
    if isinstance(getattr(model, "encoder", None), GruEncoder):
        model = model.clone(encoder=model.encoder.clone(packed=False))

    def on_one(method: str) -> Callable[..., Any]:
        def apply(*inputs: Array) -> Any:
            outputs = model.apply(variables, *(x[None] for x in inputs), method=method)
            return jax.tree.map(lambda x: x[0], outputs)

        return apply

    def logits(tokens: Array, features: Array) -> Array:
        return jax.vmap(on_one("__call__"))(tokens, features).logits

    def scores(tokens: Array, features: Array) -> Array:
        texts, images = jax.vmap(on_one("encode_text"))(tokens), jax.vmap(on_one("encode_image"))(features)

        def row(text: Array) -> Array:
            return jax.vmap(functools.partial(on_one("scores"), text))(images[:, None])[:, 0]

        # Unless a score is a dot product, all pairs at once would not fit in memory.
        return jax.vmap(row)(texts) if model.factored else jax.lax.map(row, texts)

    answers = run.config.task == "vqa"
    texts, images = jax.export.symbolic_shape("batch, batch" if answers else "captions, images")
    return jax.export.export(jax.jit(logits if answers else scores), platforms=_PLATFORMS)(
        jax.ShapeDtypeStruct((texts, run.config.text.max_words), np.int32),
        jax.ShapeDtypeStruct((images, *run.blueprint.shape), np.float32),
    )
