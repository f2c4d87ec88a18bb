"""A trained run as an object. None of this needs TensorFlow."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mutan_jax import hosts
from mutan_jax.errors import UserError
from mutan_jax.files import PathLike
from mutan_jax.run.retrieval import RetrievalRun, evaluate_ensemble
from mutan_jax.run.vqa import Ensemble, VqaRun
from mutan_jax.run_folder import RunRecord, find_run

_RUNS: dict[str, Any] = {"vqa": VqaRun, "retrieval": RetrievalRun}


def load(folder: PathLike, task: str | None = None, step: int | None = None) -> Any:
    """Opens a run folder, an export or `hf://owner/name` on the Hugging Face hub as a `VqaRun` or a `RetrievalRun`.

    With `task`, it refuses a run of the other one.
    """
    record = RunRecord.read(found := find_run(folder), task)
    return _RUNS[record.blueprint.config.task](found, record, step)


def evaluate(
    run: PathLike,
    *others: PathLike,
    data: PathLike | None = None,
    split: str | None = None,
    rules: str | None = None,
    step: int | None = None,
) -> dict[str, Any]:
    """Scores a run on a split, by default `val`. Several runs are an ensemble, of mean logits or summed scores."""
    runs = load_all([run, *others], step)
    if isinstance(runs[0], VqaRun):
        return Ensemble(runs).evaluate(data, split, rules)
    if rules:
        raise UserError(f"The rules are those of VQA accuracy, and {run} is a retrieval run.")
    return evaluate_ensemble(runs, data, split or "val")


def predict(
    run: PathLike,
    *others: PathLike,
    data: PathLike | None = None,
    split: str = "test",
    out: PathLike | None = None,
    step: int | None = None,
) -> list[dict[str, Any]]:
    """Returns the answers of a VQA run, or of an ensemble, in the official results format, and writes them to `out`."""
    return Ensemble(load_all([run, *others], step, "vqa")).predict(data, split, out)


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
