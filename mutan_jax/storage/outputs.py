"""Checking where a result will go, before the work that makes it."""

import re
import tempfile
from collections.abc import Iterable
from pathlib import Path

from mutan_jax.errors import UserError
from mutan_jax.storage.paths import AnyPath, PathLike, as_path, resolved
from mutan_jax.storage.writing import writing

# What is ours in a folder, by the name of its manifest.
_STORED = {
    "run.json": {"run.json", "vocabulary.json", "photos.safetensors", "metrics.jsonl", "checkpoints", "tensorboard"}
    | {"model.safetensors", "model.jax", "backbone", "tower"},
    "dataset.json": {"dataset.json", "columns", "tfds", "features", "photos"},
}


def require_output(out: PathLike, inputs: Iterable[object] = ()) -> None:
    """Refuses a file that cannot be written, is one of the `inputs`, or is part of any run or data set."""
    file = resolved(as_path(out))
    if file.is_dir():
        raise UserError(f"Cannot write {out}: Is a directory. Give the name of a file.")
    _require_not_stored(file, out)
    if not isinstance(file, Path) or (file.exists() and not file.is_file()):  # A bucket, a pipe or a device.
        return
    require_not_input(out, inputs)
    _require_writable(file.parent, out)


def require_not_input(out: PathLike, inputs: Iterable[object]) -> None:
    files = (Path(each) for each in inputs if isinstance(each, str | Path))
    if Path(out).is_file() and any(file.is_file() and file.samefile(out) for file in files):
        raise UserError(f"{out} is an input of this command, and would be lost. Give another file to write.")


def require_new_folder(out: PathLike) -> None:
    folder = resolved(as_path(out))
    _require_not_stored(folder, out)
    if isinstance(folder, Path):
        _require_writable(folder, out)
    if folder.exists() and any(not path.name.startswith(".") for path in folder.iterdir()):
        raise UserError(f"{out} holds other files. Give a new or empty folder.")


def _require_not_stored(path: AnyPath, out: PathLike) -> None:
    for part in (path, *path.parents):
        for manifest, names in _STORED.items():
            if re.sub("^features-.*", "features", part.name.lower()) in names and (part.parent / manifest).exists():
                kind = "run" if manifest == "run.json" else "data set"
                raise UserError(f"{out} belongs to the {kind} {part.parent}. Give another place to write.")


def _require_writable(folder: Path, out: PathLike) -> None:
    with writing(as_path(out)):
        nearest = next(each for each in (folder, *folder.parents) if each.exists())
        tempfile.TemporaryFile(dir=nearest).close()
