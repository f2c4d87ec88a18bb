"""Image features, once per image and in float16, in `.npy` shards."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mutan_jax.aliases import Manifest, Origin
from mutan_jax.data.photo_files import UNKNOWN, digest_of
from mutan_jax.errors import UserError
from mutan_jax.features.origins import feature_facts
from mutan_jax.features.shards import DIGESTS, DTYPE, aligned_empty, shards_of
from mutan_jax.storage.reading import reading_manifest

FORMAT = 2
SOURCE, POOLED = 0, 1  # The columns of a store's digests: of the photo's file or the imported grid, and of the mean.
COMPLETE, PENDING = "store.json", "pending.json"  # One file: renaming it is what completes a store.


class FeatureStore:
    """One kind of a store's features: `grid` or `pooled`."""

    def __init__(self, folder: Path, kind: str) -> None:
        if not (folder / COMPLETE).is_file():
            state = "is incomplete" if (folder / PENDING).is_file() else "holds no features"
            raise UserError(f"{folder} {state}. Run `mutan extract {folder.parent}`, or `mutan import-features`.")
        manifest = read_store_manifest(folder / COMPLETE)
        if kind not in manifest["shapes"]:
            raise UserError(
                f"{folder} holds no {kind} features, which this model needs. Delete it, and extract without --pooled, "
                "or choose a model without attention."
            )
        self.folder, self.kind = folder, kind
        self.written_at = (folder / COMPLETE).stat().st_mtime_ns
        self.origin: Origin = manifest["origin"]
        self.shape: tuple[int, ...] = tuple(manifest["shapes"][kind])
        self.images: list[str] = manifest["images"]
        self._shard_rows: int = manifest["shard_rows"]
        self._shards = [shard.open() for shard in shards_of(folder, manifest, kind)]
        self.digests = stored_digests(folder, manifest)

    def of_kind(self, kind: str) -> FeatureStore:
        return self if kind == self.kind else FeatureStore(self.folder, kind)

    def facts(self) -> dict[str, Any]:
        content = {"the features' digest": f"{digest_of(self.digests):x}"}
        return feature_facts(self.images, self.shape, self.origin) | content

    def gather(self, rows: np.ndarray) -> np.ndarray:
        features = aligned_empty((len(rows), *self.shape))
        shards, offsets = np.divmod(rows, self._shard_rows)
        for shard in np.unique(shards):
            places = np.flatnonzero(shards == shard)
            self._shards[shard].read(offsets[places], features, places)
        return features


def row_digests(features: np.ndarray) -> np.ndarray:
    """The zeros that pad a list of regions do not count."""
    return np.array([digest_of(row.tobytes().rstrip(b"\0")) for row in features], np.uint64)


def stored_digests(folder: Path, manifest: Manifest) -> np.ndarray:
    """Returns two for each image. Those of a shard that is absent or cut short are unknown."""
    return np.concatenate(
        [
            np.load(shard.file) if shard.rows_written() == shard.shape[0] else np.full(shard.shape, UNKNOWN, np.uint64)
            for shard in shards_of(folder, manifest, DIGESTS)
        ]
    )


def read_store_manifest(file: Path) -> Manifest:
    with reading_manifest(file, FORMAT, f"Delete {file.parent}, and extract or import the features again.") as manifest:
        return manifest | {key: manifest[key] for key in ("origin", "shapes", "shard_rows", "images")}


def store_summary(folder: Path) -> dict[str, Any] | None:
    """Says what a store holds, or will once it is complete."""
    file = manifest_file(folder)
    if file is None:
        return None
    manifest = read_store_manifest(file)
    about = {key: manifest[key] for key in ("origin", "shapes")}
    return about | {"images": len(manifest["images"]), "complete": file.name == COMPLETE}


def manifest_file(folder: Path) -> Path | None:
    return next((folder / name for name in (COMPLETE, PENDING) if (folder / name).is_file()), None)


def to_float16(features: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Rounds rows of features as the store does, and refuses those that do not survive it."""
    with np.errstate(over="ignore"):
        rounded = np.ascontiguousarray(features, DTYPE)
    # By the bits, as NumPy does arithmetic on float16 values one at a time.
    finite = ((rounded.view(np.uint16) & 0x7FFF) < 0x7C00).reshape(len(rounded), -1).all(axis=1)
    if not finite.all():
        raise UserError(
            f"The features of {names[int(finite.argmin())]} hold NaN, or values too large for half precision (65,504)."
        )
    return rounded


def is_list_of_regions(shape: Sequence[int]) -> bool:
    """Unlike a grid, a list may be shorter than the store's rows, and is then padded with zeros."""
    return len(shape) == 2
