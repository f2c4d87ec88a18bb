"""Finding the folder of a run, on a disk, in a bucket or on the Hugging Face hub."""

import os
from pathlib import Path

from mutan_jax.runs.record import FORMAT, HUB, MANIFEST, OWN_BACKBONE, PHOTOS, RESTORE, VOCABULARY
from mutan_jax.storage.hub import CONFIG, WEIGHTS, download
from mutan_jax.storage.paths import AnyPath, PathLike, as_path
from mutan_jax.storage.reading import reading_manifest


def run_name(place: PathLike) -> str:
    return os.fspath(place).rstrip("/").rpartition("/")[2] if "://" in os.fspath(place) else Path(place).resolve().name


def find_run(place: PathLike) -> AnyPath:
    """`hf://owner/name` is an export on the Hugging Face hub."""
    if not os.fspath(place).startswith(HUB):
        return as_path(place)
    name = os.fspath(place).removeprefix(HUB).rstrip("/")
    folder = download("run", name, (MANIFEST, VOCABULARY, WEIGHTS))
    with reading_manifest(folder / MANIFEST, FORMAT, RESTORE) as manifest:
        more = [PHOTOS] if "learnt" in manifest else []
        if manifest["features"]["origin"].get("backbone") == OWN_BACKBONE:
            more += [Path(OWN_BACKBONE, file).as_posix() for file in (WEIGHTS, CONFIG)]
    return download("run", name, (MANIFEST, *more))
