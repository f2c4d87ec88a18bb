"""Places on a disk or in a bucket."""

import os
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from etils import epath

from mutan_jax.errors import UserError
from mutan_jax.storage import buckets

PathLike = str | os.PathLike[str]
type AnyPath = Path | epath.Path  # A `Path` is local; the other is in a bucket.
Zipped = zipfile.Path


def as_path(place: PathLike) -> AnyPath:
    name = os.fspath(place)
    if "://" not in name:
        return Path(name)
    if not re.match("gs://[^/]", name):  # Orbax writes checkpoints to no other kind.
        raise UserError(f"Cannot use {name}: give a local path, or gs://BUCKET/PATH. Other storage must be mounted.")
    buckets.use_gcsfs()
    return epath.Path(name)


def resolved(path: AnyPath) -> AnyPath:
    """A bucket's own `resolve` takes it for a relative path."""
    return path.resolve() if isinstance(path, Path) else path


def local_data(place: PathLike) -> Path:
    """Returns the folder of a data set that is to be written."""
    folder = as_path(place)
    if not isinstance(folder, Path):
        raise UserError(
            f"A data set in a bucket is only read. Write it to a disk, then: gcloud storage rsync -r DATA {folder}"
        )
    return folder


def without_paths(values: Mapping[str, Any]) -> dict[str, Any]:
    """Cuts each value that is a path down to its last name, for a file that others will see."""

    def is_path(value: Any) -> bool:
        first, slash, _ = value.partition("/") if isinstance(value, str) else ("", "", "")
        return bool(slash) and (first.startswith("~") or first.endswith(":") or os.access(first or "/", os.F_OK))

    return {key: Path(value).name if is_path(value) else value for key, value in values.items()}


def version_of(file: AnyPath) -> int:
    """Changes whenever the file is written."""
    return file.stat().st_mtime_ns if isinstance(file, Path) else int(buckets.info(file)["generation"])


def file_stamp(file: Path, name: str) -> tuple[str, int, int]:
    """Changes when the file does."""
    stat = file.stat()
    return name, stat.st_size, stat.st_mtime_ns
