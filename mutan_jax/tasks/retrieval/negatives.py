"""From a batch of true pairs to what a ranking loss takes: scores, and a mask of the negatives."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import einops
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from mutan_jax.aliases import Batch
from mutan_jax.fusion.scaling import unit_length
from mutan_jax.losses import Negatives, Scores
from mutan_jax.models import Matcher
from mutan_jax.nn.collectives import all_gather, local_rows
from mutan_jax.nn.dropout import Keys
from mutan_jax.nn.foreign import dropout_rng, require_place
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

    require_place(matcher, variables, batch["tokens"][:1], batch["features"][:1])
    batch = fill_masked_rows(batch)
    places, valid = local_rows(len(batch["tokens"]), axis_name), of_all_pairs(valid_rows(batch))
    pairs = Pairs(places, valid, of_all_pairs)
    scores, allowed = local_scores(matcher, variables, batch, keys, pairs, negatives, similar, microbatches)
    return of_all_pairs(scores), of_all_pairs(allowed)


class Pairs(NamedTuple):
    """How a device's rows stand in the global batch."""

    places: Int[Array, "rows"]  # Past the last pair for padding.
    valid: Bool[Array, "batch"]
    gather: Callable[..., Array]  # From this device's rows to those of all pairs, in order.


def local_scores(
    matcher: Matcher,
    variables: Variables,
    batch: Batch,
    keys: Keys,
    pairs: Pairs,
    negatives: int,
    similar: int,
    microbatches: int,
) -> tuple[Float[Array, "rows batch"], Bool[Array, "rows batch"]]:
    """Returns this device's rows of what `batch_scores` does."""

    def by_row(function: Callable[..., Any], *rows: Array) -> Array:
        return map_microbatches(function, (*rows, keys), microbatches)

    apply = functools.partial(matcher.apply, variables, rngs=dropout_rng(keys))
    encode_text, encode_image, score = (
        functools.partial(apply, method=name) for name in ("encode_text", "encode_image", "scores")
    )
    text = by_row(encode_text, batch["tokens"])
    image = pairs.gather(by_row(encode_image, batch["features"]))
    own_valid = pairs.valid.at[pairs.places].get(mode="fill", fill_value=False)
    allowed = (batch["images"][:, None] != pairs.gather(batch["images"])) & own_valid[:, None] & pairs.valid
    if not 0 < negatives < len(image) - 1:
        return by_row(lambda text, keys: score(text, image[None], keys), text), allowed

    columns = _columns(jax.lax.stop_gradient(image), pairs, allowed, negatives, similar)
    scores = by_row(lambda text, columns, keys: score(text, image[columns], keys), text, columns)
    entries = jnp.arange(len(text))[:, None], columns
    scored = jnp.zeros_like(allowed).at[entries].set(True)
    return jnp.zeros_like(allowed, scores.dtype).at[entries].set(scores), allowed & scored


def _columns(
    image: Array, pairs: Pairs, allowed: Array, negatives: int, similar: int
) -> Int[Array, "rows 1+negatives"]:
    """Returns the images that each caption meets, its own among them. Masked pairs are passed over."""
    valid = pairs.valid
    ranks, count = jnp.cumsum(valid) - 1, valid.sum().clip(1)  # Among the valid pairs.
    own_ranks = ranks.take(pairs.places, mode="clip")[:, None]
    if not similar:
        return jnp.flatnonzero(valid, size=len(valid))[(own_ranks + jnp.arange(1 + negatives)) % count]
    vectors = einops.reduce(image.astype(jnp.float32), "b ... k -> b k", "mean")
    vectors = unit_length(vectors - vectors.sum(axis=0, where=valid[:, None]) / count)
    similarity = vectors.take(pairs.places, axis=0, mode="clip") @ vectors.T
    drawn = valid & ((ranks - own_ranks) % count <= max(0, negatives - similar))
    return jax.lax.top_k(jnp.where(drawn, jnp.inf, jnp.where(allowed, similarity, -jnp.inf)), 1 + negatives)[1]
