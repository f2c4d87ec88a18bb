"""From a batch of true pairs to what a ranking loss takes: scores, and a mask of the negatives."""

import functools
from collections.abc import Callable
from typing import Any

import einops
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from mutan_jax.aliases import Batch
from mutan_jax.fusion.scaling import unit_length
from mutan_jax.losses import Negatives, Scores, negatives_mask
from mutan_jax.models import Matcher
from mutan_jax.nn.collectives import all_gather, local_rows
from mutan_jax.nn.dropout import Keys
from mutan_jax.nn.masking import fill_masked_rows, valid_rows
from mutan_jax.nn.microbatches import map_microbatches
from mutan_jax.training.step import Variables


def batch_scores(
    matcher: Matcher,
    variables: Variables,
    batch: Batch,
    keys: Keys = None,
    negatives: int = 0,
    similar: int = 0,
    axis_name: str | None = None,
    size: int | None = None,
    microbatches: int = 1,
) -> tuple[Scores, Negatives]:
    """Returns the batch's score matrix, and which of its entries are negatives. A score serves both directions.

    Args:
        matcher: the model.
        variables: what its `init` returns.
        batch: holds `tokens`, `features` and `images`, an id for each pair's image. Pairs where `valid`, if
            given, is false neither are negatives nor have any, whatever they hold.
        keys: one per pair, for dropout.
        negatives: unless 0, a caption is scored against only this many other images. They are those of the pairs
            after its own, which in a shuffled batch is a uniform draw.
        similar: this many of those are, instead, the images whose encodings are nearest to that of its own.
        axis_name: that over which `pmap` or `shard_map` splits the batch. Each device scores its own captions against
            the images of all, and gets the whole matrix. `train_step` takes each device's own rows of the loss.
        size: cuts the matrix to this many pairs over all devices, where the rows after them are padding. The caller
            must then take its own rows of the loss, which with `valid` it need not.
        microbatches: encode and score this many parts of the batch in turn. The result is the same, in less memory.
    """

    def of_all_pairs(rows: Array) -> Array:
        return all_gather(rows, axis_name)[:size]

    def by_row(function: Callable[..., Any], *rows: Array) -> Array:
        return map_microbatches(function, (*rows, keys), microbatches)

    batch = fill_masked_rows(batch)
    encode_text, encode_image, score = (
        functools.partial(matcher.apply, variables, method=name) for name in ("encode_text", "encode_image", "scores")
    )
    text, image = by_row(encode_text, batch["tokens"]), of_all_pairs(by_row(encode_image, batch["features"]))
    valid = of_all_pairs(valid_rows(batch)) if "valid" in batch else jnp.ones(len(image), bool)
    allowed = negatives_mask(of_all_pairs(batch["images"])) & valid[:, None] & valid
    if not 0 < negatives < len(image) - 1:
        return of_all_pairs(by_row(lambda text, keys: score(text, image[None], keys), text)), allowed

    columns = _columns(jax.lax.stop_gradient(image), valid, allowed, negatives, similar)
    own_columns = columns.take(local_rows(len(text), axis_name), axis=0, mode="clip")
    scores = of_all_pairs(by_row(lambda text, columns, keys: score(text, image[columns], keys), text, own_columns))
    entries = jnp.arange(len(image))[:, None], columns
    scored = jnp.zeros_like(allowed).at[entries].set(True)
    return jnp.zeros(allowed.shape, scores.dtype).at[entries].set(scores), allowed & scored


def _columns(
    image: Array, valid: Bool[Array, "batch"], allowed: Negatives, negatives: int, similar: int
) -> Int[Array, "batch 1+negatives"]:
    """Returns the images that each caption meets, its own among them. Masked pairs are passed over."""
    places, count = jnp.cumsum(valid) - 1, valid.sum().clip(1)  # Among the valid pairs.
    if not similar:
        return jnp.flatnonzero(valid, size=len(valid))[(places[:, None] + jnp.arange(1 + negatives)) % count]
    vectors = einops.reduce(image.astype(jnp.float32), "b ... k -> b k", "mean")
    vectors = unit_length(vectors - vectors.sum(axis=0, where=valid[:, None]) / count)
    drawn = valid & ((places - places[:, None]) % count <= max(0, negatives - similar))
    priority = jnp.where(drawn, jnp.inf, jnp.where(allowed, vectors @ vectors.T, -jnp.inf))
    return jax.lax.top_k(priority, 1 + negatives)[1]
