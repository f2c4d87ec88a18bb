"""A prepared data set: one table of columns per split, memory-mapped if it is local."""

import functools
import hashlib
import itertools
from pathlib import Path
from typing import Any

import pyarrow as pa

from mutan_jax.aliases import Manifest
from mutan_jax.data.records import KINDS, RecordKind
from mutan_jax.errors import UserError, unknown
from mutan_jax.storage.paths import AnyPath, PathLike, as_path
from mutan_jax.storage.reading import read_bytes, reading_manifest
from mutan_jax.storage.writing import write_json, writing

FORMAT = 3
MANIFEST = "dataset.json"
SPLITS = ("train", "val", "test", "test-dev")


class Dataset:
    """A folder written by `mutan prepare`, or a copy of one in a bucket."""

    def __init__(self, folder: PathLike) -> None:
        self.folder = as_path(folder)
        if not (self.folder / MANIFEST).is_file():
            raise UserError(f"{self.folder} is not a prepared data set: it has no {MANIFEST}. See `mutan prepare`.")
        with reading_manifest(self.folder / MANIFEST, FORMAT, "Prepare the data set again.") as manifest:
            self._describe(manifest)

    def _describe(self, manifest: Manifest) -> None:
        self.task: str = manifest["task"]
        self.kind = {kind.task: kind for kind in KINDS.values()}[self.task]
        self.name: str = manifest.get("name", "")
        self.coco_ids: dict[str, int] | None = manifest.get("coco_ids", {})  # None where they exist but are unknown.
        self.metric: str = manifest["metric"]
        photos = Path(manifest["photos"])  # Absolute, unless they came out of the records.
        self.photos: AnyPath = photos if photos.is_absolute() else self.folder / photos
        self.left_out: dict[str, list[str]] = manifest.get("left_out", {})
        self.counts: dict[str, int] = {split: about["count"] for split, about in manifest["splits"].items()}
        self.digests: dict[str, str] = {split: about["sha256"] for split, about in manifest["splits"].items()}
        self.split_by_content: bool = manifest.get("split_by_content", False)
        self.has_choices: bool = manifest.get("choices", False)
        self._given_splits: list[str] | None = manifest.get("given_splits")

    @classmethod
    def write(cls, folder: Path, tables: dict[str, pa.Table], **about: Any) -> Dataset:
        """`about` goes into the manifest, and holds at least `task`, `metric` and `photos`."""
        splits = {}
        for split in sorted(tables, key=SPLITS.index):
            file = _table_file(folder, split)
            with writing(file):
                file.parent.mkdir(parents=True, exist_ok=True)
                with pa.ipc.new_file(str(file), tables[split].schema) as writer:
                    writer.write_table(tables[split])
            splits[split] = {"count": len(tables[split]), "sha256": _digest(tables[split])}
        write_json(folder / MANIFEST, {"format": FORMAT, "splits": splits, **about})
        return cls(folder)

    def holding(self, kind: RecordKind) -> Dataset:
        if kind is not self.kind:
            raise UserError(
                f"{self.folder} holds {self.kind.text}s, but the model is for {kind.task} and needs {kind.text}s."
            )
        return self

    @property
    def features_folder(self) -> AnyPath:
        return self.folder / "features"

    def split(self, name: str) -> pa.Table:
        if name not in self.counts:
            raise unknown(f"split of {self.folder}:", name, self.counts)
        file = _table_file(self.folder, name)
        try:
            if not isinstance(file, Path):
                return _downloaded(file, self.digests[name])
            return pa.ipc.open_file(pa.memory_map(str(file))).read_all()
        except (OSError, pa.ArrowInvalid) as error:
            raise UserError(f"{file} is missing or damaged ({error}). Prepare the data set again.") from error

    def is_given(self, split: str) -> bool:
        """Whether a split is the source's own, and not one that `prepare` made."""
        if self._given_splits is not None:
            return split in self._given_splits
        # The manifest does not say, but our splits never shared a name, and published test splits were never ours.
        is_published = self.name.startswith("vqa/") or (self.name in ("daquar", "easy_vqa") and split != "val")
        return is_published or f"train and {split}" in self.shared_images()

    def images(self, *splits: str) -> list[str]:
        """Names each photo of some splits once: by default of all, training's first."""
        names = (name for split in splits or self.counts for name in self.split(split)["image"].unique().to_pylist())
        return list(dict.fromkeys(names))

    def shared_images(self) -> dict[str, list[str]]:
        """Names the images that two splits share. `test-dev` is a part of `test`."""
        images = {split: set(self.images(split)) for split in self.counts}
        pairs = (pair for pair in itertools.combinations(images, 2) if pair != ("test", "test-dev"))
        return {f"{a} and {b}": sorted(both) for a, b in pairs if (both := images[a] & images[b])}


def _table_file(folder: AnyPath, split: str) -> AnyPath:
    return folder / "columns" / f"{split}.arrow"


@functools.lru_cache(maxsize=2 * len(SPLITS))
def _downloaded(file: AnyPath, digest: str) -> pa.Table:
    """A command opens a split many times. The `digest` tells it from one that was prepared anew."""
    return pa.ipc.open_file(read_bytes(file)).read_all()


def _digest(table: pa.Table) -> str:
    """Hashes values and not the file, whose bytes may differ between releases of Arrow."""
    digest = hashlib.sha256()
    for start in range(0, len(table), 10_000):
        digest.update(ascii(table.slice(start, 10_000).to_pydict()).encode())
    return digest.hexdigest()
