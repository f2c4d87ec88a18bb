"""Cross-validation by photo: a data set seen with `train` and `val` dealt anew. `test` is never touched."""

import functools
import hashlib

import numpy as np
import pyarrow as pa
import scipy.sparse

from mutan_jax.data.dataset import Dataset
from mutan_jax.data.photo_files import UNKNOWN, digest_of
from mutan_jax.errors import UserError
from mutan_jax.features.fingerprints import fingerprints
from mutan_jax.features.store import FeatureStore
from mutan_jax.runs.overlap import on_images

_DEALT = "train", "val"


class Fold(Dataset):
    """Its `val` is fold `index` of `count`, and its `train` the others. Twins stay together."""

    def __init__(self, whole: Dataset, store: FeatureStore, index: int, count: int) -> None:
        vars(self).update(vars(whole))
        splits = [split for split in _DEALT if split in whole.counts]
        self._whole, self._pool = whole, pa.concat_tables(map(whole.split, splits or ["train"]))
        images = sorted(whole.images(*splits))
        groups = _twin_groups(fingerprints(whole, store, images))
        firsts = np.unique(groups, return_index=True)[1]
        if len(firsts) < count:
            raise UserError(f"{whole.folder} has {len(firsts)} photos in train and val, too few for {count} folds.")
        turns = np.argsort(np.argsort([digest_of(images[first].encode()) for first in firsts]))
        held_out = [image for image, group in zip(images, groups, strict=True) if turns[group] % count == index]
        self._is_val = on_images(self._pool, held_out)
        made_of = ascii([[whole.digests[split] for split in splits], held_out])
        self.digests = whole.digests | {
            split: hashlib.sha256(f"{split}{made_of}".encode()).hexdigest() for split in _DEALT
        }
        others = {split: size for split, size in whole.counts.items() if split not in _DEALT}
        self.counts = {split: len(self.split(split)) for split in _DEALT} | others

    def split(self, name: str) -> pa.Table:
        return self._dealt[name] if name in _DEALT else self._whole.split(name)

    def is_given(self, split: str) -> bool:
        return split not in _DEALT and self._whole.is_given(split)

    @functools.cached_property
    def _dealt(self) -> dict[str, pa.Table]:
        return {"train": self._pool.filter(~self._is_val), "val": self._pool.filter(self._is_val)}


def _twin_groups(photos: np.ndarray) -> np.ndarray:
    """Numbers the photos, so that those which share a fingerprint have one number."""
    rows, columns = np.nonzero(photos != UNKNOWN)
    prints = len(photos) + np.unique(photos[rows, columns], return_inverse=True)[1]
    size = len(photos) + len(rows)
    links = scipy.sparse.coo_array((np.ones(len(rows)), (rows, prints)), (size, size))
    labels = scipy.sparse.csgraph.connected_components(links, directed=False)[1][: len(photos)]
    return np.unique(labels, return_inverse=True)[1]
