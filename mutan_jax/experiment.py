"""Starting a run, or continuing the same one."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import jax
from ml_collections import ConfigDict

from mutan_jax import hosts
from mutan_jax.config import ConfigLike, differences, dotted, load_config, presets
from mutan_jax.data.dataset import TEXT_COLUMN, Dataset
from mutan_jax.data.learnt import Fingerprints, Learnt, among, joined
from mutan_jax.data.origins import describe, same_origin
from mutan_jax.data.store import FeatureStore
from mutan_jax.errors import UserError
from mutan_jax.files import AnyPath, PathLike, as_path
from mutan_jax.run_folder import MANIFEST, RunRecord, find_run, run_name
from mutan_jax.saved_weights import read_weights
from mutan_jax.tasks.blueprint import feature_kind
from mutan_jax.tasks.retrieval import RetrievalTask
from mutan_jax.tasks.transfer import Earlier, require_fit
from mutan_jax.tasks.vqa import VqaTask
from mutan_jax.training.checkpoints import Checkpoint
from mutan_jax.training.curves import LINES
from mutan_jax.training.loop import Loop, total_steps
from mutan_jax.training.metric_log import EVENTS

# These leave the weights after any given step as they are, but for rounding; the end is checked on its own.
_FREE_TO_CHANGE = {"parallel", "accumulation", "log_every", "checkpoint_every", "patience", "steps", "epochs"}
_FREE_TO_CHANGE |= {"features_share", "profile.start", "profile.steps"}
_WRITTEN_BY_TRAINING = ("checkpoints", LINES, EVENTS)


def train(
    config: ConfigLike,
    data: PathLike | Sequence[PathLike],
    workdir: PathLike,
    overrides: Mapping[str, Any] | None = None,
    init_from: PathLike | None = None,
) -> None:
    """Trains a model into the folder `workdir`. Repeating the call continues exactly where it stopped.

    After `jax.distributed.initialize`, every host makes the same call. SIGTERM saves the run and raises `SystemExit`.

    Args:
        config: a preset's name, a Python file with a `get_config()`, a config, or a run folder, for its config.
        data: a folder written by `prepare` and `extract`. For VQA, more may follow, which only add training questions.
        workdir: the run folder, local or in a bucket.
        overrides: changes to the config by dotted key, such as `{"model.fusion.rank": 5}`.
        init_from: a run whose weights to start from. The optimiser and the steps start anew.
    """
    with hosts.together():
        config, folder = load_config(_of_any_run(config), overrides), as_path(workdir)
        datasets = _datasets(config, [data] if isinstance(data, str | os.PathLike) else data)
        features = [FeatureStore(dataset.features_folder, feature_kind(config)).facts() for dataset in datasets]
    digests = {f"the {split} split's digest": digest for split, digest in _digests(datasets).items()}
    hosts.require_same(dotted(config) | digests | features[0] | {"the extra features": features[1:]})
    with hosts.sole_job(folder):
        with hosts.together():
            task, record = _task_for(folder, config, datasets, init_from)
        with hosts.together():
            if hosts.is_leader():
                record.write(folder)
        try:
            Loop(task, config, folder).run()
        except jax.errors.JaxRuntimeError as error:
            if "out of memory" not in str(error).lower():
                raise
            advice = "Repeat the command with a higher --config.accumulation, parallel=fsdp or features_share=0."
            raise UserError(f"{folder} has stopped: {str(error).splitlines()[0]} {advice}") from error


def _of_any_run(config: ConfigLike) -> ConfigLike:
    """A preset's name is the preset, even beside a run of that name."""
    if isinstance(config, ConfigDict) or config in presets() or str(config).endswith(".py"):
        return config
    return RunRecord.read(folder).blueprint.config if ((folder := find_run(config)) / MANIFEST).exists() else config


def _digests(datasets: Sequence[Dataset]) -> dict[str, str]:
    """Returns those of all the splits that a run sees while it trains."""
    main, *extras = datasets
    digests = {split: digest for split, digest in main.digests.items() if split in ("train", "val")}
    return digests | {f"extra {n}": extra.digests.get("train", "") for n, extra in enumerate(extras, start=1)}


def _datasets(config: ConfigDict, folders: Sequence[PathLike]) -> list[Dataset]:
    if config.task == "retrieval" and len(folders) != 1:
        raise UserError("Retrieval trains on one data set, so give --data once.")
    if len(folders) < 1 + (config.task == "vqa" and config.extra.required):
        raise UserError("This config also trains on a second data set, such as Visual Genome. Add --data MORE.")
    return [Dataset(folder).for_task(config.task) for folder in folders]


def _task_for(
    folder: AnyPath, config: ConfigDict, datasets: list[Dataset], init_from: PathLike | None
) -> tuple[VqaTask | RetrievalTask, RunRecord]:
    """Refuses a folder that holds anything but the same experiment."""
    (dataset, *extras), digests = datasets, _digests(datasets)
    before = RunRecord.read(folder) if (folder / MANIFEST).exists() else None
    if not before and (found := [name for name in _WRITTEN_BY_TRAINING if (folder / name).exists()]):
        raise UserError(f"{folder} is not a run of ours, yet holds {found[0]}. Give a new --workdir.")
    if before and before.made_by != "train":
        raise UserError(f"{folder} was made by `mutan {before.made_by}`. Give it as --init-from, and a new --workdir.")
    if before and before.digests != digests:
        texts = f"the {TEXT_COLUMN[dataset.task]}s of {' and '.join(str(each.folder) for each in datasets)}"
        raise _other_experiment(folder, [f"{texts} are not those it was trained on"])
    parent, earlier, inherited = _parent(init_from, config, dataset) if init_from else (None, None, {})
    vocabulary = before.blueprint.vocabulary if before else None
    inherited, literal = joined(inherited, before.learnt if before else {}), bool(before and before.literal)
    task: VqaTask | RetrievalTask = (
        RetrievalTask(config, dataset, vocabulary, earlier, inherited)
        if config.task == "retrieval"
        else VqaTask(config, dataset, vocabulary, earlier, extras, inherited, literal)
    )
    if earlier:
        require_fit(earlier, task.blueprint)
    record = RunRecord(task.blueprint, dataset.folder, digests, "train", parent, task.learnt, literal)
    if before and (changes := _changes(before, record, task.examples, folder) or _changed_photos(before, task.photos)):
        raise _other_experiment(folder, changes)
    return task, record


def _parent(init_from: PathLike, config: ConfigDict, dataset: Dataset) -> tuple[dict[str, Any], Earlier, Learnt]:
    record = RunRecord.read(folder := find_run(init_from), config.task)
    learnt = record.learnt_for(dataset, "val", init_from)
    step, variables = read_weights(folder, record.blueprint)
    name = run_name(init_from)
    return {"name": name, "step": step}, Earlier(str(init_from), record.blueprint, variables), learnt


def _changed_photos(earlier: RunRecord, photos: Mapping[str, Fingerprints]) -> list[str]:
    recorded = {key: known for key, known in earlier.learnt.items() if key in photos and known is not None}
    count = sum(int((~among(photos[key], [known])).sum()) for key, known in recorded.items())
    return [f"{count:,} of its training photos have changed"] if count else []


def _changes(earlier: RunRecord, record: RunRecord, examples: int, folder: AnyPath) -> list[str]:
    before, now = earlier.blueprint, record.blueprint
    # Word vectors are read only as the first step starts, so a wrong name must not spoil the folder.
    free = _FREE_TO_CHANGE | (set() if Checkpoint(folder, "latest").step else {"text.vectors"})
    changes = [
        f"{key} was {old!r} and is now {new!r}"
        for key, (old, new) in differences(before.config, now.config).items()
        if key not in free
    ]
    if not same_origin(before.origin, now.origin):
        changes.append(f"the features were {describe(before.origin)} and are now {describe(now.origin)}")
    if (old_start := _start_of(earlier)) != (new_start := _start_of(record)):
        changes.append(f"it started from {old_start}, not from {new_start}")
    old_end, new_end = (total_steps(each.config, examples) for each in (before, now))
    if not changes and new_end < old_end:
        changes.append(f"it ends at step {old_end}, and its end cannot move back to {new_end}")
    return changes


def _start_of(record: RunRecord) -> str:
    return f"step {record.parent['step']} of {record.parent['name']}" if record.parent else "new weights"


def _other_experiment(folder: AnyPath, changes: list[str]) -> UserError:
    return UserError(f"{folder} holds another experiment: {'; '.join(changes)}. Give a new --workdir.")
