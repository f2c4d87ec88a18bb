"""From a config and a data set to what is trained: a new run, or the same one as a folder holds."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

from mutan_jax.aliases import Settings
from mutan_jax.config import ConfigLike, parse_config, presets
from mutan_jax.data.dataset import Dataset
from mutan_jax.errors import UserError
from mutan_jax.features.fingerprints import Fingerprints, among
from mutan_jax.features.origins import describe, same_origin
from mutan_jax.runs.folder import find_run, run_name
from mutan_jax.runs.overlap import joined
from mutan_jax.runs.record import MANIFEST, RunRecord
from mutan_jax.runs.training import Start, Training
from mutan_jax.runs.transfer import Parent, require_fit
from mutan_jax.runs.weights import read_weights
from mutan_jax.storage.paths import AnyPath, PathLike
from mutan_jax.tasks import open_data_sets, start_training
from mutan_jax.text.tower import PretrainedText
from mutan_jax.training.checkpoints import Checkpoint
from mutan_jax.training.config import Config, dotted
from mutan_jax.training.curves import EVENTS, LINES
from mutan_jax.workflows.load import read_record

# These leave the weights after any given step as they are, but for rounding; the end is checked on its own.
_FREE_TO_CHANGE = {"parallel", "accumulation", "log_every", "checkpoint_every", "patience", "steps", "epochs"}
_FREE_TO_CHANGE |= {"features_gb", "features.name", "text.max_words_grows", "profile.start", "profile.steps"}
_WRITTEN_BY_TRAINING = ("checkpoints", LINES, EVENTS)


def open_experiment(
    config: ConfigLike, data: PathLike | Sequence[PathLike], overrides: Settings | None = None
) -> tuple[Config, list[Dataset]]:
    parsed = parse_config(_of_any_run(config), overrides)
    return parsed, open_data_sets(parsed, data)


def _of_any_run(config: ConfigLike) -> ConfigLike:
    """A preset's name is the preset, even beside a run of that name."""
    if not isinstance(config, str | os.PathLike) or config in presets() or str(config).endswith(".py"):
        return config
    folder = find_run(config)
    return read_record(folder).spec.config if (folder / MANIFEST).exists() else config


def split_digests(datasets: Sequence[Dataset]) -> dict[str, str]:
    """Returns those of all the splits that a run sees while it trains."""
    main, *extras = datasets
    digests = {split: digest for split, digest in main.digests.items() if split in ("train", "val")}
    return digests | {f"extra {n}": extra.digests.get("train", "") for n, extra in enumerate(extras, start=1)}


def begin(
    folder: AnyPath | None,
    config: Config,
    datasets: list[Dataset],
    init_from: PathLike | None = None,
    overrides: Settings | None = None,
) -> tuple[Training, RunRecord]:
    """Returns a run's training and its record. Refuses a `folder` that holds anything but the same experiment."""
    before, overrides = _earlier_part(folder, datasets) if folder else None, dotted(overrides or {})
    if config.dtype == "auto":  # A run keeps its type, on whatever devices it continues.
        config = dataclasses.replace(config, dtype=(before.spec.config if before else config).compute_dtype)
    start, parent = _from_parent(init_from, config, datasets[0]) if init_from else (Start(), None)
    if before:
        learnt, tower = joined(start.learnt, before.learnt), _same_tower(before, config)
        start = Start(before.spec.vocabulary, start.parent, learnt, before.literal, tower)
    elif start.parent:
        for key in (
            {"text.vectors", "text.skip_thoughts"}
            & overrides.keys()
            & start.parent.spec.config.differences(config).keys()
        ):
            raise UserError(f"The config key {key} would have no effect, as --init-from gives the word vectors.")
    if config.text.max_words_grows and (earlier := before.spec if before else start.parent and start.parent.spec):
        config = config.override({"text.max_words": earlier.config.text.max_words})
    if before and "optimizer.batch_rule" not in overrides:
        config = config.override({"optimizer.batch_rule": before.spec.config.optimizer.batch_rule})
    training = start_training(config, datasets, start)
    if start.parent:
        require_fit(start.parent, training.spec)
    record = RunRecord(
        training.spec, datasets[0].folder, split_digests(datasets), "train", parent, training.learnt, start.literal
    )
    if folder and before:
        changes = _changes(before, record, training.examples, folder) or _changed_photos(before, training.photos)
        if changes:
            raise _other_experiment(folder, changes)
    return training, record


def _earlier_part(folder: AnyPath, datasets: list[Dataset]) -> RunRecord | None:
    if not (folder / MANIFEST).exists():
        for name in _WRITTEN_BY_TRAINING:
            if (folder / name).exists():
                raise UserError(f"{folder} is not a run of ours, yet holds {name}. Give a new --workdir.")
        return None
    before = read_record(folder)
    if before.made_by != "train":
        raise UserError(f"{folder} was made by `{before.command}`. Give it as --init-from, and a new --workdir.")
    if before.digests != split_digests(datasets):
        texts = f"the {datasets[0].kind.text}s of {' and '.join(str(each.folder) for each in datasets)}"
        raise _other_experiment(folder, [f"{texts} are not those it was trained on"])
    return before


def _from_parent(init_from: PathLike, config: Config, dataset: Dataset) -> tuple[Start, dict[str, Any]]:
    """Also returns what the record says of the parent."""
    folder = find_run(init_from)
    record = read_record(folder, config.task)
    learnt = record.learnt_for(dataset, "val", init_from)
    step, variables = read_weights(folder, record.spec)
    parent = Parent(str(init_from), record.spec, variables)
    return Start(parent=parent, learnt=learnt, tower=_same_tower(record, config)), {
        "name": run_name(init_from),
        "step": step,
    }


def _same_tower(earlier: RunRecord, config: Config) -> PretrainedText | None:
    """A name that an earlier run also gave means that run's revision, whatever the hub has since."""
    old, new = (each.encoder.items().get("name") if each.encoder else None for each in (earlier.spec.config, config))
    return earlier.spec.tower if old == new else None


def _changed_photos(earlier: RunRecord, photos: Mapping[str, Fingerprints]) -> list[str]:
    recorded = {key: known for key, known in earlier.learnt.items() if key in photos and known is not None}
    count = sum(int((~among(photos[key], [known]) & photos[key].any(axis=1)).sum()) for key, known in recorded.items())
    return [f"{count:,} of its training photos have changed"] if count else []


def _changes(earlier: RunRecord, record: RunRecord, examples: int, folder: AnyPath) -> list[str]:
    before, now = earlier.spec, record.spec
    # Word vectors are read only as the first step starts, so a wrong name must not spoil the folder.
    free = _FREE_TO_CHANGE | (set() if Checkpoint(folder, "latest").step else {"text.vectors"})
    changes = [
        f"{key} was {old!r} and is now {new!r}"
        for key, (old, new) in before.config.differences(now.config).items()
        if key not in free and not now.config.why_unused(key)
    ]
    if not same_origin(before.origin, now.origin):
        changes.append(f"the features were {describe(before.origin)} and are now {describe(now.origin)}")
    if _start_of(earlier) != _start_of(record):
        changes.append(f"it started from {_start_of(earlier)}, not from {_start_of(record)}")
    old_end, new_end = (each.config.total_steps(examples) for each in (before, now))
    if not changes and new_end < old_end:
        changes.append(f"it ends at step {old_end}, and its end cannot move back to {new_end}")
    return changes


def _start_of(record: RunRecord) -> str:
    return f"step {record.parent['step']} of {record.parent['name']}" if record.parent else "new weights"


def _other_experiment(folder: AnyPath, changes: list[str]) -> UserError:
    return UserError(f"{folder} holds another experiment: {'; '.join(changes)}. Give a new --workdir.")
