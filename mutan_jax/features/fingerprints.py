"""Knowing a photo by its content.

A photo has up to three fingerprints, and two photos are one if they share any: the digest of its file, the digest of
its features, and its id in COCO, which a resized copy keeps.
"""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, UInt64

from mutan_jax.data.dataset import Dataset
from mutan_jax.data.names import Name
from mutan_jax.data.photo_files import DAMAGED, UNKNOWN, digest_of, file_digests, photos_at_hand
from mutan_jax.features.store import POOLED, SOURCE, FeatureStore, row_digests
from mutan_jax.parallel.devices import slices

type Fingerprints = UInt64[np.ndarray, "photos 3"]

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
    unrecorded = np.flatnonzero(features == UNKNOWN)
    if len(unrecorded):
        batches = map(store.of_kind(kind).gather, slices(rows[unrecorded], _ROWS_AT_ONCE))
        features[unrecorded] = np.concatenate(list(map(row_digests, batches)))
    files = store.digests[rows, SOURCE] * is_extracted
    if is_extracted:
        unknown = list(itertools.compress(images, files == UNKNOWN))
        files[files == UNKNOWN] = file_digests(list(map(photos_at_hand(dataset.photos, unknown).get, unknown)))
    coco_ids = ((dataset.coco_ids or {}).get(name, Name.of(name).coco_id) for name in images)
    in_coco = np.array([UNKNOWN if id_ is None else digest_of(b"COCO %d" % id_) for id_ in coco_ids], np.uint64)
    stored = stored & (files != DAMAGED)
    return np.stack([files * stored, features * stored, in_coco], axis=1)


def distinct(photos: Fingerprints) -> UInt64[np.ndarray, "fingerprints"]:
    return np.unique(photos[photos != UNKNOWN])


def among(photos: Fingerprints, others: Iterable[np.ndarray | None]) -> Bool[np.ndarray, "photos"]:
    """Tells which photos have one of the `distinct` fingerprints of some splits."""
    known = np.concatenate([np.zeros(0, np.uint64), *(each for each in others if each is not None)])
    return np.isin(photos, known).any(axis=1)
