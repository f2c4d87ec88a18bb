"""Opening trained runs, and scoring them. None of this needs TensorFlow."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mutan_jax.aliases import Report
from mutan_jax.errors import UserError
from mutan_jax.parallel import hosts
from mutan_jax.runs.folder import find_run
from mutan_jax.runs.record import RunRecord
from mutan_jax.runs.run import Run, open_split
from mutan_jax.runs.spec import Spec
from mutan_jax.storage.paths import AnyPath, PathLike
from mutan_jax.tasks import TASKS, task_named
from mutan_jax.tasks.vqa.run import predict_together
from mutan_jax.training.config import Config


def load(folder: PathLike, task: str | None = None, step: int | None = None) -> Any:
    """Opens a run folder, an export or `hf://owner/name` on the Hugging Face hub as a `VqaRun` or a `RetrievalRun`.

    With `task`, it refuses a run of any other.
    """
    found = find_run(folder)
    record = read_record(found, task)
    return TASKS[record.spec.config.task].run(found, record, step)


def read_record(folder: AnyPath, task: str | None = None) -> RunRecord:
    def types_of(stored: str) -> tuple[type[Config], type[Spec]]:
        if task not in (None, stored):
            raise UserError(f"{folder} is a {stored} run, and this needs a {task} run.")
        return task_named(stored)[:2]

    return RunRecord.read(folder, types_of)


def evaluate(
    run: PathLike,
    *others: PathLike,
    data: PathLike | None = None,
    split: str | None = None,
    rules: str | None = None,
    step: int | None = None,
    rerank: PathLike | Sequence[PathLike] = (),
    rerank_top: int | None = None,
) -> Report:
    """Scores a run on a split, by default `val`. Several runs are an ensemble, of mean logits or summed scores.

    In retrieval, the run `rerank`, or the sum of several, reorders each query's `rerank_top` best: by default 50.
    """
    return evaluate_together(load_all([run, *others], step), data, split, rules, load_rerankers(rerank), rerank_top)


def evaluate_together(
    runs: Sequence[Run],
    data: PathLike | None = None,
    split: str | None = None,
    rules: str | None = None,
    rerank: Sequence[Run] = (),
    rerank_top: int | None = None,
) -> Report:
    if rerank or rerank_top is not None:
        runs[0].spec.require_candidates(runs[0].folder)
    if rerank and rules:
        raise UserError("The rules are those of VQA accuracy, and reranking is for retrieval.")
    scored, members = open_split([*runs, *rerank], data, split)
    if rerank or rerank_top is not None:
        return runs[0].spec.evaluate_reranked(members[: len(runs)], scored, members[len(runs) :], rerank_top)
    return runs[0].spec.evaluate(members, scored, **({"rules": rules} if rules else {}))


def load_rerankers(folders: PathLike | Sequence[PathLike]) -> list[Any]:
    listed = [folders] if isinstance(folders, str | os.PathLike) else list(folders)
    return load_all(listed, task="retrieval") if listed else []


def predict(
    run: PathLike,
    *others: PathLike,
    data: PathLike | None = None,
    split: str = "test",
    out: PathLike | None = None,
    step: int | None = None,
) -> list[dict[str, Any]]:
    """Returns the answers of a VQA run, or of an ensemble, in the official results format, and writes them to `out`."""
    return predict_together(load_all([run, *others], step, "vqa"), data, split, out)


def load_all(folders: list[PathLike], step: int | None = None, task: str | None = None) -> list[Any]:
    with hosts.together():
        first = load(folders[0], task, step)
        return [first, *(load(folder, first.config.task, step) for folder in folders[1:])]


def short_names(folders: Sequence[PathLike]) -> dict[str, PathLike]:
    """Calls runs by the shortest ends of their paths that tell them apart, and that so name no one's home."""
    if not folders:
        raise UserError("Give at least one run.")
    paths = {Path(folder).absolute().parts: folder for folder in folders}

    def name(parts: tuple[str, ...]) -> str:
        ends = (parts[-length:] for length in range(1, len(parts) + 1))
        return "/".join(next(end for end in ends if sum(other[-len(end) :] == end for other in paths) == 1))

    return {name(parts): folder for parts, folder in paths.items()}
