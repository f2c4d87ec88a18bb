"""The photos that a model has learnt from, and what is left of a split to judge it by.

A photo has up to three fingerprints, and two photos are one if they share any: the digest of its file, the digest of
its features, and its id in COCO, which a resized copy keeps.
"""

import dataclasses
import itertools
import logging
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, UInt64

from mutan_jax.data.dataset import Dataset
from mutan_jax.data.names import Name
from mutan_jax.data.notes import overlap_notes
from mutan_jax.data.photo_files import UNKNOWN, digest_of, file_digests, photos_at_hand
from mutan_jax.data.store import POOLED, SOURCE, FeatureStore, row_digests
from mutan_jax.devices import slices
from mutan_jax.errors import UserError

logger = logging.getLogger(__name__)

type Fingerprints = UInt64[np.ndarray, "photos 3"]
type Mask = Bool[np.ndarray, "examples"]
# The fingerprints of each split that was learnt, by the split's digest. None where they were not recorded.
type Learnt = Mapping[str, np.ndarray | None]

_ROWS_AT_ONCE = 256


def fingerprints(dataset: Dataset, store: FeatureStore, images: Sequence[str]) -> Fingerprints:
    """What the store has not recorded is computed from the photos at hand, and from the features."""
    found = pc.index_in(pa.array(images, pa.string()), pa.array(store.images, pa.string()))
    stored = found.is_valid().to_numpy(zero_copy_only=False)
    rows = found.fill_null(0).to_numpy()
    is_extracted = "backbone" in store.origin
    # Imported grids may differ and have one mean.
    column, kind = (POOLED, "pooled") if is_extracted or len(store.shape) == 1 else (SOURCE, "grid")

    features = store.digests[rows, column]
    if len(unrecorded := np.flatnonzero(features == UNKNOWN)):
        batches = map(store.of_kind(kind).gather, slices(rows[unrecorded], _ROWS_AT_ONCE))
        features[unrecorded] = np.concatenate(list(map(row_digests, batches)))
    files = store.digests[rows, SOURCE] * is_extracted
    if is_extracted:
        unknown = list(itertools.compress(images, files == UNKNOWN))
        files[files == UNKNOWN] = file_digests(list(map(photos_at_hand(dataset.photos, unknown).get, unknown)))
    coco_ids = ((dataset.coco_ids or {}).get(name, Name.of(name).coco_id) for name in images)
    in_coco = np.array([UNKNOWN if id_ is None else digest_of(b"COCO %d" % id_) for id_ in coco_ids], np.uint64)
    return np.stack([files * stored, features * stored, in_coco], axis=1)


def distinct(photos: Fingerprints) -> UInt64[np.ndarray, "fingerprints"]:
    return np.unique(photos[photos != UNKNOWN])


def among(photos: Fingerprints, others: Iterable[np.ndarray | None]) -> Bool[np.ndarray, "photos"]:
    """Tells which photos have one of the `distinct` fingerprints of some splits."""
    known = np.concatenate([np.zeros(0, np.uint64), *(each for each in others if each is not None)])
    return np.isin(photos, known).any(axis=1)


def joined(first: Learnt, second: Learnt) -> Learnt:
    """One split's text may have been learnt twice, with other photos."""
    both = {**first, **second}
    for digest in first.keys() & second.keys():
        recorded = [each for each in (first[digest], second[digest]) if each is not None]
        both[digest] = np.unique(np.concatenate(recorded)) if recorded else None
    return both


def vqa_alias(split: str) -> str:
    """Stands for the digest of a split that the authors' code has learnt."""
    return f"the {split} split of VQA"


def keys_of(dataset: Dataset, split: str) -> set[str]:
    """Returns the keys under which a split may have been learnt."""
    keys = {dataset.digests[split]} if split in dataset.digests else set()
    return keys | {vqa_alias(split)} if dataset.name.startswith("vqa/") else keys


def recovered(learnt: Learnt, dataset: Dataset, store: FeatureStore) -> Learnt:
    """Fills in the photos that were not recorded, of those splits that a data set has."""
    lacking = {key for key, photos in learnt.items() if photos is None}
    found = {
        key: distinct(fingerprints(dataset, store, dataset.images(split)))
        for split in dataset.counts
        for key in keys_of(dataset, split) & lacking
    }
    return {**learnt, **found}


@dataclasses.dataclass(frozen=True)
class Overlap:
    """The images of a split that a model has learnt from: those that are `seen` but scored, and those `left_out`."""

    seen: frozenset[str] = frozenset()
    left_out: frozenset[str] = frozenset()

    @classmethod
    def of(
        cls, dataset: Dataset, store: FeatureStore, split: str, learnt: Learnt, allowed: Collection[str] = ()
    ) -> Overlap:
        """The photos of the `allowed` splits are scored all the same, as are those that the source's splits share."""
        images = np.array(dataset.images(split), object)
        photos = fingerprints(dataset, store, images.tolist())
        if dataset.is_given(split):
            others = (keys_of(dataset, other) for other in ("train", "val") if other != split)
            allowed = set(allowed).union(*others)

        def learnt_in(keys: set[str]) -> np.ndarray:
            return among(photos, map(learnt.get, keys)) | bool(keys & keys_of(dataset, split))

        seen, left_out = learnt_in(set(learnt)), learnt_in(set(learnt).difference(allowed))
        return cls(frozenset(images[seen & ~left_out]), frozenset(images[left_out]))

    def __or__(self, other: Overlap) -> Overlap:
        """Is the overlap of two models that are scored together."""
        left_out = self.left_out | other.left_out
        return Overlap((self.seen | other.seen) - left_out, left_out)


class ScoredSplit:
    """A split less what is left out of it.

    Attributes:
        examples: those that are scored.
        unseen: which of them are on photos that the model has not learnt from.
    """

    def __init__(self, dataset: Dataset, split: str, overlap: Overlap, advice: str) -> None:
        whole = dataset.split(split)
        left_out = on_images(whole, overlap.left_out)
        if left_out.all():
            raise UserError(
                f"The model was trained on every photo of the {split} split of {dataset.folder}, "
                f"so nothing is left to judge it by. {advice}"
            )
        self.dataset = dataset
        self.examples = whole.filter(~left_out) if left_out.any() else whole
        self.unseen = ~on_images(self.examples, overlap.seen)
        self._counts = {
            name: {"images": len(images), "count": int(rows.sum())}
            for name, images, rows in (("left_out", overlap.left_out, left_out), ("seen", overlap.seen, ~self.unseen))
            if images
        }

    def report(self, score: Callable[[Mask], dict[str, Any]], within: Mask | None = None) -> dict[str, Any]:
        """Returns the `score` of the examples, or of some, with any that were `left_out`, `seen` and `unseen`."""
        chosen = np.ones_like(self.unseen) if within is None else within
        report = score(chosen) | self._counts
        if self.unseen.all():
            return report
        chosen = chosen & self.unseen
        counts = {"images": len(self.examples["image"].filter(chosen).unique()), "count": int(chosen.sum())}
        return report | {"unseen": counts | (score(chosen) if chosen.any() else {})}

    def notes(self) -> list[str]:
        return overlap_notes(self._counts)


def validation_split(
    dataset: Dataset, store: FeatureStore, learnt: Learnt, allowed: Collection[str], advice: str
) -> ScoredSplit:
    split = ScoredSplit(dataset, "val", Overlap.of(dataset, store, "val", learnt, allowed), advice)
    for note in split.notes():
        logger.warning("In validation. %s", note)
    return split


def on_images(examples: pa.Table, images: Collection[str]) -> Mask:
    return pc.is_in(examples["image"], pa.array(list(images), pa.string())).to_numpy()
