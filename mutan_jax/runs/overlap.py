"""The photos that a model has learnt from, and what is left of a split to judge it by."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool

from mutan_jax.aliases import Report
from mutan_jax.data.dataset import Dataset
from mutan_jax.errors import UserError
from mutan_jax.features.fingerprints import among, distinct, fingerprints
from mutan_jax.features.store import FeatureStore
from mutan_jax.runs.notes import overlap_notes

type Mask = Bool[np.ndarray, "examples"]
# The fingerprints of each split that was learnt, by the split's digest. None where they were not recorded.
type Learnt = Mapping[str, np.ndarray | None]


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
    """The images of a split that a model has learnt from: those that are `seen` but scored, and those `left_out`.

    The `damaged` have no features, and are not scored either.
    """

    seen: frozenset[str] = frozenset()
    left_out: frozenset[str] = frozenset()
    damaged: frozenset[str] = frozenset()

    @classmethod
    def of(
        cls, dataset: Dataset, store: FeatureStore, split: str, learnt: Learnt, allowed: Collection[str] = ()
    ) -> Overlap:
        """The photos of the `allowed` splits are scored all the same, as are those that the source's splits share."""
        damaged = frozenset(store.damaged).intersection(dataset.images(split))
        images = np.array([image for image in dataset.images(split) if image not in damaged], object)
        photos = fingerprints(dataset, store, images.tolist())
        if dataset.is_given(split):
            others = (keys_of(dataset, other) for other in ("train", "val") if other != split)
            allowed = set(allowed).union(*others)

        def learnt_in(keys: set[str]) -> np.ndarray:
            return among(photos, map(learnt.get, keys)) | bool(keys & keys_of(dataset, split))

        seen, left_out = learnt_in(set(learnt)), learnt_in(set(learnt).difference(allowed))
        return cls(frozenset(images[seen & ~left_out]), frozenset(images[left_out]), damaged)

    def __or__(self, other: Overlap) -> Overlap:
        """Is the overlap of two models that are scored together."""
        damaged = self.damaged | other.damaged
        left_out = (self.left_out | other.left_out) - damaged
        return Overlap((self.seen | other.seen) - left_out - damaged, left_out, damaged)


class ScoredSplit:
    """A split less what is left out of it.

    Attributes:
        examples: those that are scored.
        unseen: which of them are on photos that the model has not learnt from.
    """

    def __init__(self, dataset: Dataset, split: str, overlap: Overlap, advice: str) -> None:
        damaged = on_images(dataset.split(split), overlap.damaged)
        whole = without_images(dataset.split(split), overlap.damaged)
        if not len(whole):
            raise UserError(f"No photo of the {split} split of {dataset.folder} could be read.")
        left_out = on_images(whole, overlap.left_out)
        if left_out.all():
            raise UserError(
                f"The model was trained on every photo of the {split} split of {dataset.folder}, "
                f"so nothing is left to judge it by. {advice}"
            )
        self.dataset, self.name = dataset, split
        self.examples = whole.filter(~left_out) if left_out.any() else whole
        self.unseen = ~on_images(self.examples, overlap.seen)
        self._counts = {
            name: {"images": len(images), "count": int(rows.sum())}
            for name, rows in {"left_out": left_out, "seen": ~self.unseen, "damaged": damaged}.items()
            if (images := getattr(overlap, name))
        }

    def report(self, score: Callable[[Mask], Report], rows: Sequence[int] | slice = slice(None)) -> Report:
        """Returns the `score` of some `rows`, by default all, with any that were `left_out`, `seen` and `unseen`."""
        chosen = np.zeros_like(self.unseen)
        chosen[rows] = True
        report = score(chosen) | self._counts
        if self.unseen.all():
            return report
        chosen = chosen & self.unseen
        counts = {"images": len(self.examples["image"].filter(chosen).unique()), "count": int(chosen.sum())}
        return report | {"unseen": counts | (score(chosen) if chosen.any() else {})}

    def notes(self) -> list[str]:
        return overlap_notes(self._counts)


def without_images(examples: pa.Table, images: Collection[str]) -> pa.Table:
    return examples.filter(~on_images(examples, images)) if images else examples


def on_images(examples: pa.Table, images: Collection[str]) -> Mask:
    return pc.is_in(examples["image"], pa.array(list(images), pa.string())).to_numpy()
