"""The table of tasks. Each has a folder with all that is its own, and nothing outside asks which one it holds."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from mutan_jax.data.dataset import Dataset
from mutan_jax.errors import unknown
from mutan_jax.runs.folds import Fold
from mutan_jax.runs.run import Run
from mutan_jax.runs.spec import Spec
from mutan_jax.runs.training import Start, Training
from mutan_jax.storage.paths import PathLike
from mutan_jax.tasks.retrieval.config import RetrievalConfig
from mutan_jax.tasks.retrieval.run import RetrievalRun
from mutan_jax.tasks.retrieval.spec import RetrievalSpec
from mutan_jax.tasks.retrieval.training import RetrievalTraining
from mutan_jax.tasks.vqa.config import VqaConfig
from mutan_jax.tasks.vqa.run import VqaRun
from mutan_jax.tasks.vqa.spec import VqaSpec
from mutan_jax.tasks.vqa.training import VqaTraining
from mutan_jax.training.config import Config


class Task(NamedTuple):
    config: type[Config]
    spec: type[Spec]
    training: type[Training] = Training
    run: type[Run] = Run


TASKS = {
    "vqa": Task(VqaConfig, VqaSpec, VqaTraining, VqaRun),
    "retrieval": Task(RetrievalConfig, RetrievalSpec, RetrievalTraining, RetrievalRun),
}


def task_named(name: str) -> Task:
    if name not in TASKS:
        raise unknown("task", name, TASKS)
    return TASKS[name]


def open_data_sets(config: Config, data: PathLike | Sequence[PathLike]) -> list[Dataset]:
    folders = [data] if isinstance(data, str | os.PathLike) else data
    config.require_data_sets(len(folders))
    main, *extras = (Dataset(folder).holding(config.RECORDS) for folder in folders)
    return [
        Fold(main, config.store(main), config.folds.index, config.folds.count) if config.folds.count else main,
        *extras,
    ]


def start_training(config: Config, datasets: Sequence[Dataset], start: Start | None = None) -> Training:
    task = TASKS[config.task]
    return task.training(task.spec, config, datasets, start or Start())
