"""A prepared data set: one memory-mapped table of columns per split."""

import hashlib
from pathlib import Path

import pyarrow as pa

from mutan_jax.errors import UserError, unknown
from mutan_jax.files import PathLike, read_manifest, write_json, writing

FORMAT = 1
MANIFEST = "dataset.json"
SPLITS = ("train", "val", "test", "test-dev")
SCHEMA = pa.schema(
    {
        "question_id": pa.int64(),
        "image": pa.string(),
        "question": pa.string(),
        "answer": pa.string(),
        "answers": pa.list_(pa.string()),
        "question_type": pa.string(),
        "answer_type": pa.string(),
    }
)


class Dataset:
    """A folder written by `mutan prepare`."""

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder)
        if not (self.folder / MANIFEST).is_file():
            raise UserError(f"{self.folder} is not a prepared data set: it has no {MANIFEST}. See `mutan prepare`.")
        manifest = read_manifest(self.folder / MANIFEST, FORMAT)
        self.metric: str = manifest["metric"]
        self.photos = Path(manifest["photos"])
        self.counts: dict[str, int] = {split: about["count"] for split, about in manifest["splits"].items()}
        self.digests: dict[str, str] = {split: about["sha256"] for split, about in manifest["splits"].items()}

    @classmethod
    def write(cls, folder: Path, tables: dict[str, pa.Table], name: str, metric: str, photos: Path) -> "Dataset":
        splits = {}
        for split in sorted(tables, key=SPLITS.index):
            file = _table_file(folder, split)
            with writing(file):
                file.parent.mkdir(parents=True, exist_ok=True)
                with pa.ipc.new_file(str(file), SCHEMA) as writer:
                    writer.write_table(tables[split])
            splits[split] = {"count": len(tables[split]), "sha256": _digest(tables[split])}
        manifest = {"format": FORMAT, "task": "vqa", "name": name, "metric": metric, "photos": str(photos)}
        write_json(folder / MANIFEST, manifest | {"splits": splits})
        return cls(folder)

    @property
    def features_folder(self) -> Path:
        return self.folder / "features"

    def split(self, name: str) -> pa.Table:
        if name not in self.counts:
            raise unknown(f"split of {self.folder}:", name, self.counts)
        file = _table_file(self.folder, name)
        try:
            return pa.ipc.open_file(pa.memory_map(str(file))).read_all()
        except (OSError, pa.ArrowInvalid) as error:
            raise UserError(f"{file} is missing or damaged ({error}). Prepare the data set again.") from error

    def images(self) -> list[str]:
        """Names each photo once, training's first."""
        names = (name for split in self.counts for name in self.split(split)["image"].unique().to_pylist())
        return list(dict.fromkeys(names))


def _table_file(folder: Path, split: str) -> Path:
    return folder / "columns" / f"{split}.arrow"


def _digest(table: pa.Table) -> str:
    """Hashes values and not the file, whose bytes may differ between releases of Arrow."""
    digest = hashlib.sha256()
    for start in range(0, len(table), 10_000):
        digest.update(ascii(table.slice(start, 10_000).to_pydict()).encode())
    return digest.hexdigest()
