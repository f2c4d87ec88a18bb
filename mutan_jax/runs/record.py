"""What a run folder says about itself: enough to rebuild its model with no other file."""

import contextlib
import dataclasses
import itertools
import logging
import re
from collections.abc import Callable, Iterator
from typing import Any

import safetensors.numpy

from mutan_jax.aliases import Manifest, Origin
from mutan_jax.data.dataset import Dataset
from mutan_jax.errors import UserError
from mutan_jax.features.store import FeatureStore
from mutan_jax.fusion import FUSIONS
from mutan_jax.models import ENCODERS
from mutan_jax.runs.overlap import Learnt, Overlap, keys_of, recovered, vqa_alias
from mutan_jax.runs.spec import Spec
from mutan_jax.storage.outputs import require_new_folder
from mutan_jax.storage.paths import AnyPath, as_path, resolved
from mutan_jax.storage.reading import fields_of, read_bytes, read_json, reading_manifest
from mutan_jax.storage.writing import remove, sole_writer, write_atomically, write_json
from mutan_jax.text.tower import PretrainedText
from mutan_jax.text.vocabulary import Vocabulary
from mutan_jax.training.checkpoints import Checkpoint
from mutan_jax.training.config import Config, dotted
from mutan_jax.training.sections import UnknownKindError
from mutan_jax.training.step import Variables

logger = logging.getLogger(__name__)

FORMAT = 4
MANIFEST, VOCABULARY, PHOTOS = "run.json", "vocabulary.json", "photos.safetensors"
OWN_FOLDERS = "./backbone", "./tower"  # In an export, in place of folders on its author's machine.
HUB = "hf://"
RESTORE = "Restore it from a copy of the run."
_KEYS_SINCE_FORMAT_4 = re.compile(
    r"features\.(name|aligned)|answers\.(embedded|prior|loss)|text\.max_words_grows|optimizer\.rates|(folds|budget)\..*"
    r"|model\.\w+\.(masks|fixed|inits)"
)


@dataclasses.dataclass(frozen=True)
class RunRecord:
    spec: Spec
    data: AnyPath | None  # Where the data set was when the run last trained.
    digests: dict[str, str]  # Of the splits that the run has seen.
    made_by: str = "train"  # The command.
    parent: dict[str, Any] | None = None  # The `name` and the `step` of the run whose weights this one started from.
    learnt: Learnt = dataclasses.field(default_factory=dict)  # By these weights, in this run or one before it.
    literal: bool = False  # It began in format 3 or earlier, which told answers and photos by their spelling.

    @classmethod
    def read(cls, folder: AnyPath, types_of: Callable[[str], tuple[type[Config], type[Spec]]]) -> RunRecord:
        """`types_of` takes the name of the run's task."""
        if not (folder / MANIFEST).is_file():
            hint = f" For a run on the Hugging Face hub, give {HUB}owner/name." * (not folder.exists())
            raise UserError(f"{folder} is not a run: it has no {MANIFEST}. See `mutan train`.{hint}")
        with fields_of(folder / VOCABULARY, RESTORE):
            lists = read_json(folder / VOCABULARY)
            words, answers = list(lists["words"]), list(lists["answers"])
        with reading_manifest(folder / MANIFEST, FORMAT, RESTORE) as manifest:
            config_type, spec_type = types_of(manifest["task"])
            config = _stored_config(folder, manifest, config_type(task=manifest["task"]))
            if manifest["format"] < FORMAT:
                manifest = _migrated(manifest, config.trained_splits)
            vocabulary = Vocabulary(words, answers, manifest["splitter"])
            features, data = manifest["features"], manifest["data"]
            origin = _located(features["origin"], folder)
            tower = PretrainedText(_located(manifest["tower"], folder)) if config.tower() else None
            return cls(
                spec_type(config, vocabulary, tuple(features["shape"]), origin, tower),
                data["folder"] and as_path(data["folder"]),
                data["sha256"],
                manifest["made_by"],
                manifest["parent"],
                _read_learnt(folder / PHOTOS, manifest["learnt"]),
                manifest["literal"],
            )

    @property
    def command(self) -> str:
        return self.made_by if self.made_by == "save_run" else f"mutan {self.made_by}"

    def write(self, folder: AnyPath) -> None:
        vocabulary = {"words": self.spec.vocabulary.words, "answers": self.spec.vocabulary.answers}
        if (folder / VOCABULARY).exists() and read_json(folder / VOCABULARY) != vocabulary:
            raise UserError(f"{folder} is not a run of ours, yet holds {VOCABULARY}. Give a new --workdir.")
        manifest = {
            "format": FORMAT,
            "task": self.spec.config.task,
            "config": self.spec.config.to_dict(),
            "features": {"shape": self.spec.shape, "origin": self.spec.origin},
            "tower": self.spec.tower and self.spec.tower.origin,
            "data": {"folder": self.data and str(resolved(self.data)), "sha256": self.digests},
            "made_by": self.made_by,
            "parent": self.parent,
            "learnt": {key: photos is not None for key, photos in self.learnt.items()},
            "literal": self.literal,
            "splitter": self.spec.vocabulary.splitter,
        }
        recorded = {key: photos for key, photos in self.learnt.items() if photos is not None}
        write_atomically(folder / PHOTOS, safetensors.numpy.save(recorded))
        write_json(folder / VOCABULARY, vocabulary)
        write_json(folder / MANIFEST, manifest)  # Last, as it is what makes the folder a run.

    def write_with(self, variables: Variables, step: int, folder: AnyPath) -> None:
        """Makes a finished run, in a new folder, of weights that were not trained there."""
        with new_folder(folder):
            checkpoint = Checkpoint(folder, "best", writable=True)
            checkpoint.save(step, {"variables": variables})
            checkpoint.close()
            self.write(folder)

    def derived(self, command: str, **changes: Any) -> RunRecord:
        """Returns the record of a run that `command` makes of this one, with `changes` to its spec."""
        return dataclasses.replace(self, made_by=command, spec=dataclasses.replace(self.spec, **changes))

    def recovered(self, *datasets: Dataset) -> RunRecord:
        """Returns the record with the photos that it lacks, as far as these data sets or its own still hold them."""
        learnt = self.learnt
        for folder in [*(dataset.folder for dataset in datasets), *filter(None, [self.data])]:
            if any(photos is None for photos in learnt.values()):
                with contextlib.suppress(UserError):  # It need no longer be there.
                    dataset = Dataset(folder)
                    learnt = recovered(learnt, dataset, self.spec.store(dataset))
        return dataclasses.replace(self, learnt=learnt)

    def learnt_for(self, dataset: Dataset, split: str, name: object) -> Learnt:
        """Returns what was learnt, in order to hold a split against it. `name` is the run's, for messages."""
        learnt = self.recovered(dataset).learnt
        was_held_out = self.digests.get(split) == dataset.digests.get(split)
        if was_held_out or all(photos is not None for photos in learnt.values()):
            return learnt
        is_own = self.data is not None and resolved(self.data) == resolved(dataset.folder)
        if is_own and learnt.get(self.digests.get("train", ""), ()) is None:
            raise UserError(
                f"{dataset.folder} was prepared anew since {name} was trained on it, and that run has no record of its "
                f"photos, so the {split} split may hold them. Prepare it as it was, or train again."
            )
        logger.warning("%s has no record of some photos that it learnt from, so they cannot be left out.", name)
        return learnt

    def overlap(self, dataset: Dataset, store: FeatureStore, split: str | None, name: object) -> Overlap:
        """Finds the photos of a split, by default `val`, that were learnt. Those asked for outright are scored."""
        config, chosen = self.spec.config, split or "val"
        dataset.split(chosen)
        learnt = self.learnt_for(dataset, chosen, name)
        as_val = (keys_of(dataset, "val") & learnt.keys()) - {self.digests.get("train")}
        if split is None and as_val:
            raise UserError(f"{name} was trained on val, so its score there means little. Give a --split.")
        if split == "train" or (split == "val" and as_val):
            return Overlap.of(dataset, store, chosen, learnt, allowed=learnt)
        extras = [digest for source, digest in self.digests.items() if source.startswith("extra")]
        return Overlap.of(dataset, store, chosen, learnt, extras if config.keeps_held_out_photos else ())


def _located(origin: Origin, folder: AnyPath) -> Origin:
    return {key: str(resolved(folder) / value) if value in OWN_FOLDERS else value for key, value in origin.items()}


def _migrated(manifest: Manifest, trained: list[str]) -> dict[str, Any]:
    """Up to format 3, a run knew what it had learnt only by the digests of the splits."""
    manifest = {"made_by": "train", "parent": None} | manifest
    origin, digests = manifest["features"]["origin"], manifest["data"]["sha256"]
    if "authors" in origin:  # As format 2 called the features of an imported run.
        manifest["features"]["origin"] = {"imported": origin["authors"]}
    if manifest["made_by"] == "import-run":
        digests = {split: vqa_alias(split) for split in trained}
    keys = [digest for split, digest in digests.items() if split != "val" or split in trained]
    keys += manifest["parent"].pop("trained_on") if manifest["parent"] else []
    return manifest | {"learnt": dict.fromkeys(keys, False), "literal": True, "splitter": "characters"}


def _stored_config(folder: AnyPath, manifest: Manifest, defaults: Config) -> Config:
    if "features_share" in manifest["config"]:  # Up to format 3.
        manifest["config"]["features_gb"] = -1 if manifest["config"].pop("features_share") else 0
    if manifest["format"] < 4:
        manifest["config"].setdefault("optimizer", {})["batch_rule"] = "rate"
    try:
        config = defaults.override(manifest["config"])
    except UnknownKindError as error:
        raise UserError(
            f"{folder} uses a module that is not built in, and opening a run never runs code. {error} "
            "Or give the file that registers it with --plugin FILE; in Python, import it first."
        ) from error
    except UserError as error:
        raise ValueError(str(error).rstrip(".")) from error
    # A default in place of a lost key could be another model. Early formats had fewer keys, and a plugin may gain some.
    stored = dotted(manifest["config"])
    registered = (FUSIONS.keys() - FUSIONS.built_in) | (ENCODERS.keys() - ENCODERS.built_in)
    plugins = tuple(
        key.removesuffix("kind") for key, kind in stored.items() if key.endswith(".kind") and kind in registered
    )
    lost = [key for key in config.dotted() if key not in stored and not key.startswith(plugins)]
    if manifest["format"] < 4:
        lost = list(itertools.filterfalse(_KEYS_SINCE_FORMAT_4.fullmatch, lost))
    if lost and manifest["format"] >= 3:
        raise KeyError(lost[0])
    return config


def _read_learnt(file: AnyPath, is_recorded: dict[str, bool]) -> Learnt:
    try:
        recorded = safetensors.numpy.load(read_bytes(file)) if any(is_recorded.values()) else {}
        return {key: recorded[key] if is_recorded[key] else None for key in is_recorded}
    except (UserError, KeyError, safetensors.SafetensorError) as error:
        raise UserError(f"{file}, the record of the photos learnt, is missing or damaged. {RESTORE}") from error


@contextlib.contextmanager
def new_folder(folder: AnyPath) -> Iterator[None]:
    with sole_writer(folder):
        require_new_folder(folder)
        try:
            yield
        except BaseException:  # What was written would stand in the way of the same command.
            with contextlib.suppress(OSError):
                for path in list(folder.glob("[!.]*")):
                    remove(path)
            raise
