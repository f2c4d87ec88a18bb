"""A run in forms that travel: safetensors for `load`, and a program that needs nothing but JAX."""

import dataclasses
import functools
import logging
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from mutan_jax.files import PathLike, as_path, write_atomically
from mutan_jax.models import GruEncoder
from mutan_jax.run import load
from mutan_jax.run.base import Run
from mutan_jax.run_folder import new_folder
from mutan_jax.saved_weights import write_safetensors

logger = logging.getLogger(__name__)

PROGRAM = "model.jax"
_PLATFORMS = ("cpu", "cuda", "rocm", "tpu")


def export(run: PathLike, out: PathLike, step: int | None = None) -> None:
    """Writes a run's weights, config and vocabularies to the new folder `out`, with its model as a `jax.export`."""
    loaded = load(run, step=step)
    with new_folder(folder := as_path(out)):
        write_atomically(folder / PROGRAM, bytes(_program(loaded).serialize()))
        write_safetensors(folder, loaded.step, loaded.variables)
        dataclasses.replace(loaded.record.derived("export"), data=None).write(folder)
    logger.info("Exported step %d of %s to %s", loaded.step, run, out)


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
