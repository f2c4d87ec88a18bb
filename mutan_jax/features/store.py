"""Image features, once per image and in float16, in `.npy` shards."""

import io
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mutan_jax.aliases import Manifest, Origin
from mutan_jax.data.dataset import Dataset
from mutan_jax.data.photo_files import DAMAGED, UNKNOWN, digest_of
from mutan_jax.errors import UserError
from mutan_jax.features.origins import feature_facts, same_origin
from mutan_jax.features.shards import DIGESTS, DTYPE, Shard, aligned_empty, runs_between, shards_of
from mutan_jax.storage import buckets
from mutan_jax.storage.paths import AnyPath, version_of
from mutan_jax.storage.reading import read_bytes, reading_manifest

FORMAT = 2
SOURCE, POOLED = 0, 1  # The columns of a store's digests: of the photo's file or the imported grid, and of the mean.
COMPLETE, PENDING = "store.json", "pending.json"  # One file: renaming it is what completes a store.
_NAME = r"[a-z0-9_.-]{0,64}"  # Some disks ignore case.


class FeatureStore:
    """One kind of a store's features, `grid`, `aligned` or `pooled`, on a disk or in a bucket."""

    def __init__(self, folder: AnyPath, kind: str) -> None:
        if not (folder / COMPLETE).is_file():
            state = "is incomplete" if (folder / PENDING).is_file() else "holds no features"
            option = f" --name {name}" if (name := folder.name.partition("-")[2]) else ""
            advice = f"Run `mutan extract {folder.parent}{option}`, or `mutan import-features`."
            others = ", ".join(repr(other) for other in store_names(folder.parent) if other != name)
            raise UserError(
                f"{folder} {state}. {advice}" + f" Or set features.name to one of: {others}." * bool(others)
            )
        manifest = read_store_manifest(folder / COMPLETE)
        if kind not in manifest["shapes"]:
            how = "with a SigLIP backbone and " * (kind == "aligned")
            raise UserError(
                f"{folder} holds no {kind} features, which this model needs. Delete it, and extract {how}without "
                "--pooled, or choose a model without attention."
            )
        self.folder, self.kind = folder, kind
        self.written_at = version_of(folder / COMPLETE)
        self.origin: Origin = manifest["origin"]
        self.shape: tuple[int, ...] = tuple(manifest["shapes"][kind])
        self.images: list[str] = manifest["images"]
        self._shard_rows: int = manifest["shard_rows"]
        self._shards = _map_shards(folder, lambda shard: shard.open(), shards_of(folder, manifest, kind))
        self.digests = stored_digests(folder, manifest)
        self.damaged = damaged_images(self.images, self.digests)  # `extract` has skipped them. Their rows are zeros.

    def of_kind(self, kind: str) -> FeatureStore:
        return self if kind == self.kind else FeatureStore(self.folder, kind)

    def facts(self) -> dict[str, Any]:
        content = {"the features' digest": f"{digest_of(self.digests):x}"}
        return feature_facts(self.images, self.shape, self.origin) | content

    def gather(self, rows: np.ndarray) -> np.ndarray:
        features = aligned_empty((len(rows), *self.shape))
        places = np.argsort(rows)
        shards, offsets = np.divmod(rows[places], self._shard_rows)

        def read(run: slice) -> None:
            self._shards[shards[run.start]].read(offsets[run], features, places[run])

        if len(rows):
            _map_shards(self.folder, read, runs_between(np.diff(shards) > 0))
        return features


def store_folder(dataset: Dataset, name: str) -> AnyPath:
    """Returns that of one of a data set's named sets of features. The usual one has no name."""
    if not re.fullmatch(_NAME, name):
        raise UserError(f"A name of features is up to 64 lower-case letters, digits and `_.-`, not {name!r}.")
    return dataset.folder / f"{dataset.features_folder.name}-{name}" if name else dataset.features_folder


def store_names(data: AnyPath) -> list[str]:
    found = (
        re.fullmatch(f"features(?:-({_NAME}))?", each.name) for each in data.glob("features*") if manifest_file(each)
    )
    return sorted(match[1] or "" for match in found if match)


def name_of_origin(dataset: Dataset, origin: Origin, usual: str) -> str:
    """Returns the name of a set of features that was made so: the `usual` one, unless only another was."""

    def fits(name: str) -> bool:
        summary = store_summary(store_folder(dataset, name))
        return summary is not None and summary["complete"] and same_origin(summary["origin"], origin)

    others = [name for name in store_names(dataset.folder) if name != usual]
    return next(filter(fits, [usual, *others]), usual) if others else usual


def _map_shards[Item, Result](
    folder: AnyPath, function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """A bucket is slow to answer, so its shards are all asked at once."""
    return list(map(function, items)) if isinstance(folder, Path) else buckets.map_in_threads(function, items)


def row_digests(features: np.ndarray) -> np.ndarray:
    """The zeros that pad a list of regions do not count."""
    return np.array([digest_of(row.tobytes().rstrip(b"\0")) for row in features], np.uint64)


def stored_digests(folder: AnyPath, manifest: Manifest) -> np.ndarray:
    """Returns two for each image. Those of a shard that is absent or cut short are unknown."""

    def read(shard: Shard) -> np.ndarray:
        if shard.rows_written() < shard.shape[0]:
            return np.full(shard.shape, UNKNOWN, np.uint64)
        return np.load(io.BytesIO(read_bytes(shard.file)))

    return np.concatenate(_map_shards(folder, read, shards_of(folder, manifest, DIGESTS)))


def damaged_images(images: Sequence[str], digests: np.ndarray) -> list[str]:
    return [images[row] for row in np.flatnonzero(digests[:, SOURCE] == DAMAGED).tolist()]


def read_store_manifest(file: AnyPath) -> Manifest:
    with reading_manifest(file, FORMAT, f"Delete {file.parent}, and extract or import the features again.") as manifest:
        return manifest | {key: manifest[key] for key in ("origin", "shapes", "shard_rows", "images")}


def store_summary(folder: AnyPath) -> dict[str, Any] | None:
    """Says what a store holds, or will once it is complete."""
    file = manifest_file(folder)
    if file is None:
        return None
    manifest = read_store_manifest(file)
    about = {key: manifest[key] for key in ("origin", "shapes")}
    return about | {"images": len(manifest["images"]), "complete": file.name == COMPLETE}


def manifest_file(folder: AnyPath) -> AnyPath | None:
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
