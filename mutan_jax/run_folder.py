"""What a run folder says about itself: enough to rebuild its model with no other file."""

import contextlib
import dataclasses
import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mutan_jax.config import make_config, trained_splits
from mutan_jax.data.dataset import Dataset
from mutan_jax.data.text import Vocabulary
from mutan_jax.errors import UserError
from mutan_jax.files import (
    AnyPath,
    PathLike,
    as_path,
    read_json,
    read_manifest,
    sole_writer,
    write_json,
)
from mutan_jax.fusion import FUSIONS
from mutan_jax.hub import WEIGHTS, model_folder
from mutan_jax.tasks.answerer import Answerer
from mutan_jax.tasks.blueprint import Blueprint
from mutan_jax.tasks.retriever import Retriever
from mutan_jax.training.checkpoints import Checkpoint
from mutan_jax.training.step import Variables

logger = logging.getLogger(__name__)

FORMAT = 3
MANIFEST, VOCABULARY = "run.json", "vocabulary.json"
_VAL_OF_VQA = "the val split of VQA"  # In place of the digest that an imported run lacks.
_BLUEPRINTS = {"vqa": Answerer, "retrieval": Retriever}


@dataclasses.dataclass(frozen=True)
class RunRecord:
    blueprint: Blueprint
    data: Path | None  # Where the data set was when the run last trained.
    digests: dict[str, str]  # Of the splits that the run has seen.
    made_by: str = "train"  # The command.
    parent: dict[str, Any] | None = None  # What `as_parent` says of the run whose weights this one started from.

    @classmethod
    def read(cls, folder: AnyPath, task: str | None = None) -> RunRecord:
        if not (folder / MANIFEST).is_file():
            raise UserError(f"{folder} is not a run: it has no {MANIFEST}. See `mutan train`.")
        manifest = read_manifest(folder / MANIFEST, FORMAT)
        if task not in (None, manifest["task"]):
            raise UserError(f"{folder} is a {manifest['task']} run, and this needs a {task} run.")
        _require_known_fusions(folder, manifest["config"]["model"])
        features, data = manifest["features"], manifest["data"]
        if "authors" in features["origin"]:  # As format 2 called the features of an imported run.
            features["origin"] = {"imported": features["origin"]["authors"]}
        vocabulary = Vocabulary(**read_json(folder / VOCABULARY))
        config = make_config(**manifest["config"])
        blueprint = _BLUEPRINTS[config.task](config, vocabulary, tuple(features["shape"]), features["origin"])
        history = manifest.get("made_by", "train"), manifest.get("parent")
        return cls(blueprint, data["folder"] and Path(data["folder"]), data["sha256"], *history)

    def write(self, folder: AnyPath) -> None:
        vocabulary = {"words": self.blueprint.vocabulary.words, "answers": self.blueprint.vocabulary.answers}
        if (folder / VOCABULARY).exists() and read_json(folder / VOCABULARY) != vocabulary:
            raise UserError(f"{folder} is not a run of ours, yet holds {VOCABULARY}. Give a new --workdir.")
        manifest = {
            "format": FORMAT,
            "task": self.blueprint.config.task,
            "config": self.blueprint.config.to_dict(),
            "features": {"shape": self.blueprint.shape, "origin": self.blueprint.origin},
            "data": {"folder": self.data and str(self.data.resolve()), "sha256": self.digests},
            "made_by": self.made_by,
            "parent": self.parent,
        }
        write_json(folder / VOCABULARY, vocabulary)
        write_json(folder / MANIFEST, manifest)  # Last, as it is what makes the folder a run.

    def write_with(self, variables: Variables, step: int, folder: AnyPath) -> None:
        """Makes a finished run, in a new folder, of weights that were not trained there."""
        with new_folder(folder):
            checkpoint = Checkpoint(folder, "best", writable=True)
            checkpoint.save(step, {"variables": variables})
            checkpoint.close()
            self.write(folder)

    def derived(self, command: str) -> RunRecord:
        """Returns the record of a run that `command` makes of this one. An imported run stays known as such."""
        return self if self.made_by == "import-run" else dataclasses.replace(self, made_by=command)

    def has_learnt_val_of(self, dataset: Dataset) -> bool:
        marks = {dataset.digests.get("val"), _VAL_OF_VQA if dataset.name.startswith("vqa/") else None}
        return not marks.isdisjoint(self._trained_on())

    def _trained_on(self) -> list[str]:
        """Returns the digests of the splits that these weights have learnt from, in this run or one before it."""
        digests = {"val": _VAL_OF_VQA} if self.made_by == "import-run" else self.digests
        own = {digests[split] for split in digests if split != "val" or split in trained_splits(self.blueprint.config)}
        return sorted(own.union(self.parent["trained_on"] if self.parent else ()))

    def as_parent(self, folder: AnyPath, step: int) -> dict[str, Any]:
        name = (folder.resolve() if isinstance(folder, Path) else folder).name
        return {"name": name, "step": step, "trained_on": self._trained_on()}


def find_run(place: PathLike) -> AnyPath:
    """`owner/name` is an export on the Hugging Face hub, unless a folder `owner` is here."""
    match = re.fullmatch(r"(\w[\w.-]*)/\w[\w.-]*", os.fspath(place))
    if not isinstance(place, str) or not match or Path(match[1]).exists():
        return as_path(place)
    logger.warning("There is no folder %s here, so %s is looked for on the Hugging Face hub.", match[1], place)
    return model_folder("run", place, (MANIFEST, VOCABULARY, WEIGHTS))


@contextlib.contextmanager
def new_folder(folder: AnyPath) -> Iterator[None]:
    with sole_writer(folder):
        if folder.exists() and any(not path.name.startswith(".") for path in folder.iterdir()):
            raise UserError(f"{folder} holds other files. Give a new or empty folder.")
        yield


def _require_known_fusions(folder: AnyPath, model: dict[str, Any]) -> None:
    for section in ("attention", "fusion"):
        if section in model and model[section]["kind"] not in FUSIONS:
            raise UserError(
                f"{folder} uses the fusion {model[section]['kind']!r}, which is not built in, and opening a run never "
                "runs code. Give the file that registers it with --plugin FILE, or in Python import it first."
            )
