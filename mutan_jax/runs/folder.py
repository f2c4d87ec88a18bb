"""Finding the folder of a run, on a disk, in a bucket or on the Hugging Face hub."""

import os
from pathlib import Path

from mutan_jax.runs.record import HUB, MANIFEST, OWN_FOLDERS, PHOTOS, VOCABULARY
from mutan_jax.storage.hub import WEIGHTS, download
from mutan_jax.storage.paths import AnyPath, PathLike, as_path


def run_name(place: PathLike) -> str:
    return os.fspath(place).rstrip("/").rpartition("/")[2] if "://" in os.fspath(place) else Path(place).resolve().name


def find_run(place: PathLike) -> AnyPath:
    """`hf://owner/name` is an export on the Hugging Face hub."""
    if not os.fspath(place).startswith(HUB):
        return as_path(place)
    name = os.fspath(place).removeprefix(HUB).rstrip("/")
    towers = (f"{Path(folder).name}/*" for folder in OWN_FOLDERS)
    return download("run", name, (MANIFEST, VOCABULARY, PHOTOS, WEIGHTS, *towers))
