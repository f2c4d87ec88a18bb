"""Places on a disk or in a bucket."""

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from etils import epath

PathLike = str | os.PathLike[str]
type AnyPath = Path | epath.Path  # A `Path` is local; the other is in a bucket.
Zipped = zipfile.Path


def as_path(place: PathLike) -> AnyPath:
    return epath.Path(place) if "://" in os.fspath(place) else Path(place)


def without_paths(values: Mapping[str, Any]) -> dict[str, Any]:
    """Cuts each value that is a path down to its last name, for a file that others will see."""

    def is_path(value: Any) -> bool:
        first, slash, _ = value.partition("/") if isinstance(value, str) else ("", "", "")
        return bool(slash) and (first.startswith("~") or first.endswith(":") or os.access(first or "/", os.F_OK))

    return {key: Path(value).name if is_path(value) else value for key, value in values.items()}


def file_stamp(file: Path, name: str) -> tuple[str, int, int]:
    """Changes when the file does."""
    stat = file.stat()
    return name, stat.st_size, stat.st_mtime_ns
