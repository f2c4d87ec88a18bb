"""Letting costly matchers reorder each query's best few candidates under a cheap one."""

from collections.abc import Iterable, Sequence, Sized
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from mutan_jax.errors import UserError
from mutan_jax.metrics.ranking import ranks_of_best
from mutan_jax.parallel import hosts
from mutan_jax.runs.spec import Member

_USUAL_TOP, _MAX_TOP = 50, 10_000


def checked_top(top: int | None, rerankers: Sized) -> int:
    if top is not None and not len(rerankers):
        raise UserError("--rerank-top needs a run to rerank with. Add --rerank RUN.")
    if top is not None and not 1 <= top <= _MAX_TOP:
        raise UserError(f"The number of candidates to rerank must be from 1 to {_MAX_TOP:,}, not {top}.")
    return top or _USUAL_TOP


class Reranking(NamedTuple):
    members: Sequence[Member]  # Their scores are summed.
    top: int

    def on(self, captions: np.ndarray) -> Reranking:
        return Reranking([member.on(captions) for member in self.members], self.top)


class Candidates(NamedTuple):
    numbers: Int[np.ndarray, "queries k"]
    priorities: Float[np.ndarray, "queries k"]

    def best(self, top: int) -> Candidates:
        if self.numbers.shape[1] <= top:
            return self
        places = np.argpartition(-self.priorities, top - 1, axis=1)[:, :top]
        return Candidates(*(np.take_along_axis(x, places, axis=1) for x in self))


def reranked(
    ranks: Sequence[np.ndarray],
    rows: Iterable[tuple[np.ndarray, np.ndarray]],
    owners: Int[np.ndarray, "captions"],
    reranking: Reranking,
) -> tuple[np.ndarray, np.ndarray]:
    """Takes the `ranks` of both directions, and this host's `rows` of the scores that gave them, with their captions.

    A query that has nothing true among its `top` candidates keeps its rank.
    """
    captions_of, captions, images_of = _candidates(rows, owners, reranking.top)
    images = np.arange(len(captions_of))
    directions = np.broadcast_arrays(captions_of, images[:, None]), np.broadcast_arrays(captions[:, None], images_of)
    pairs = np.concatenate([np.stack(direction).reshape(2, -1) for direction in directions], axis=1)
    scores = np.split(sum(_pair_scores(member, owners, *pairs) for member in reranking.members), [captions_of.size])

    def new_ranks(old: np.ndarray, scores: np.ndarray, true: Bool[np.ndarray, "queries k"]) -> np.ndarray:
        return np.where(true.any(axis=1), ranks_of_best(scores.reshape(true.shape), true), old)

    sentence_ranks, image_ranks = map(new_ranks, ranks, scores, (owners[c] == i for c, i in directions), strict=True)
    return sentence_ranks, image_ranks


def _candidates(
    rows: Iterable[tuple[np.ndarray, np.ndarray]], owners: np.ndarray, top: int
) -> tuple[Int[np.ndarray, "images k"], Int[np.ndarray, "captions"], Int[np.ndarray, "captions k"]]:
    """Returns each image's best captions, and the captions in the order of the rows with each one's best images."""
    images = np.arange(owners.max() + 1)
    of_images, captions, of_captions = Candidates(*np.zeros((2, len(images), 0), int)), [], []
    for scores, own in rows:
        true = owners[own, None] == images
        # A true pair loses its ties, and a NaN counts against the model, as in the ranks.
        priorities = np.where(true, np.nextafter(scores, -np.inf), scores)
        priorities = np.where(np.isnan(scores), np.where(true, -np.inf, np.inf), priorities)
        captions.append(own)
        of_captions.append(Candidates(np.broadcast_to(images, true.shape), priorities).best(top).numbers)
        offered = np.broadcast_to(own, true.T.shape), priorities.T
        of_images = Candidates(*map(np.hstack, zip(of_images, offered, strict=True))).best(top)
    of_images = Candidates(*(hosts.concatenate([x.T]).T for x in of_images)).best(top)
    return of_images.numbers, hosts.concatenate(captions), hosts.concatenate(of_captions)


def _pair_scores(member: Member, owners: np.ndarray, captions: np.ndarray, images: np.ndarray) -> np.ndarray:
    """Captions of the same words are scored once with an image, so that no rounding can break their tie."""
    spec, variables, (tokens, feature_rows, store), _ = member
    tokens, distinct = np.unique(tokens, axis=0, return_inverse=True)
    rows = feature_rows[np.unique(owners, return_index=True)[1]]
    pairs, places = np.unique(distinct[captions] * len(rows) + images, return_inverse=True)
    own = np.divmod(pairs[hosts.share(len(pairs))], len(rows))
    encodings = spec.encode_texts(variables, tokens), spec.encode_stored(variables, store, rows)
    return hosts.concatenate(list(spec.pair_scores(variables, *encodings, *own)))[places]
