"""Ranking a split's captions and images, by one model or by the sum of several."""

import functools
import statistics
from collections.abc import Iterator, Sequence

import numpy as np
from tqdm import tqdm

from mutan_jax.aliases import Report
from mutan_jax.metrics.ranking import CUTOFFS, DIRECTIONS, ranks_in_blocks, recall_of_ranks
from mutan_jax.parallel import hosts
from mutan_jax.runs.overlap import ScoredSplit
from mutan_jax.runs.spec import Inputs, Member
from mutan_jax.tasks.retrieval.reranking import Reranking, reranked

FOLD_IMAGES = 1000
_SCORES_KEPT = 2**27  # Ranks take two passes. A matrix of over half a gigabyte is computed twice in place of kept.
_BLOCK_ROWS = 1024


def recall_report(members: Sequence[Member], tile: int | None = None, reranking: Reranking | None = None) -> Report:
    """Returns the recall over a whole split and, where it has two or more, the mean over folds of 1,000 images."""
    whole = recall_among(members, slice(None), tile, reranking)
    starts = range(0, whole["images"] - FOLD_IMAGES + 1, FOLD_IMAGES)
    if len(starts) < 2:
        return whole
    folds = [recall_among(members, slice(start, start + FOLD_IMAGES), tile, reranking) for start in starts]
    means = {
        direction: {name: statistics.fmean(fold[direction][name] for fold in folds) for name in whole[direction]}
        for direction in DIRECTIONS
    }
    return whole | {f"mean_over_folds_of_{FOLD_IMAGES}": means | {"folds": len(folds)}}


def recall_among(
    members: Sequence[Member], images: slice, tile: int | None = None, reranking: Reranking | None = None
) -> Report:
    """Ranks a run of the split's images, in their order, and the captions of those alone. The hosts share the work."""
    owners = image_numbers(members[0].inputs)
    chosen = np.arange(owners.max() + 1)[images]
    kept = (chosen[0] <= owners) & (owners <= chosen[-1])
    ranking = Ranking([member.on(kept) for member in members], tile)
    ranks = reranked(ranking.ranks, ranking.rows(), ranking.owners, reranking.on(kept)) if reranking else ranking.ranks
    return recall_of_ranks(ranks) | {"images": len(chosen), "captions": len(ranking.owners)}


class Ranking:
    """The scores of all captions with all images, which are kept if they are few enough.

    Attributes:
        rows: yields this host's, as `score_rows` does.
        ranks: of both directions. Those of the captions are in the order of the rows.
    """

    def __init__(self, members: Sequence[Member], tile: int | None = None) -> None:
        self._members = members
        self.owners = owners = image_numbers(members[0].inputs)
        images, rows = owners.max() + 1, functools.partial(score_rows, members, tile, shared=True)
        self.rows = list(rows()).copy if len(owners) * images <= _SCORES_KEPT else rows
        self.ranks = ranks_in_blocks(
            lambda: ((scores, owners[own]) for scores, own in self.rows()), images, hosts.concatenate
        )

    def report(self, split: ScoredSplit) -> Report:
        """Is what `evaluate` gives for the split that this is of, less any folds. Only a part of it is scored again."""

        def of_some(captions: np.ndarray) -> Report:
            if not captions.all():
                return recall_among([member.on(captions) for member in self._members], slice(None))
            return recall_of_ranks(self.ranks) | {"images": len(self.ranks[0]), "captions": len(self.owners)}

        return split.report(of_some)

    def caption_scores(self) -> np.ndarray:
        """Returns a score for each caption, whose mean is the sum of recalls. An image's is shared among its own."""
        both = self.ranks[0], self.caption_ranks()
        of_images, of_captions = (100.0 * np.less_equal.outer(ranks, CUTOFFS).sum(axis=1) for ranks in both)
        shares = len(of_captions) / len(of_images) / np.bincount(self.owners)
        return of_captions + (of_images * shares)[self.owners]

    def caption_ranks(self) -> np.ndarray:
        """Returns where each caption, in the split's order, puts its image."""
        return self.ranks[1][np.argsort(hosts.concatenate([own for _, own in self.rows()]))]


def score_rows(
    members: Sequence[Member], tile: int | None = None, shared: bool = False
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields rows of the summed score matrix, each time with the numbers of their captions.

    Captions of the same words are scored once, so that no rounding can break their tie. If the work is `shared`, each
    host encodes some of the images, and yields only its own rows.
    """
    all_tokens = np.hstack([member.inputs.tokens for member in members])
    _, firsts, distinct = np.unique(all_tokens, axis=0, return_index=True, return_inverse=True)
    _, an_owned_caption = np.unique(image_numbers(members[0].inputs), return_index=True)
    share, concatenate = (hosts.share, hosts.concatenate) if shared else (lambda n: slice(0, n), np.concatenate)
    own_images, own_captions = an_owned_caption[share(len(an_owned_caption))], share(len(firsts))
    firsts, done, streams = firsts[own_captions], own_captions.start, []
    for spec, variables, inputs, _ in members:
        rows = inputs.feature_rows[own_images]
        images = concatenate([spec.encode_stored(variables, inputs.store, rows)] if len(rows) else [])
        streams.append(spec.score_blocks(variables, inputs.tokens[firsts], spec.tiled(images, tile), tile))
    order = np.argsort(distinct, kind="stable")
    with tqdm(desc="score", total=len(firsts), unit=" captions", leave=False, delay=2, disable=None) as bar:
        for first, *others in zip(*streams, strict=True):
            scores = sum(others, first)
            start, stop = np.searchsorted(distinct, [done, done + len(scores)], sorter=order)
            for captions in np.array_split(order[start:stop], -((start - stop) // _BLOCK_ROWS)):
                yield scores[distinct[captions] - done], captions
            done += len(scores)
            bar.update(len(scores))


def image_numbers(inputs: Inputs) -> np.ndarray:
    """Returns each caption's image, counting the images in the order in which they first appear."""
    _, firsts, images = np.unique(inputs.feature_rows, return_index=True, return_inverse=True)
    return firsts.argsort().argsort()[images]
