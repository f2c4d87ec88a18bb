"""What a data set or a run holds, in the figures that explain a poor result before it is trained for."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from ml_collections import ConfigDict

from mutan_jax.config import make_config
from mutan_jax.data import dataset as datasets
from mutan_jax.data.classes import AnswerClasses, all_answers
from mutan_jax.data.dataset import TEXT_COLUMN, Dataset
from mutan_jax.data.store import store_summary
from mutan_jax.data.text import Vocabulary, common_words, commonest
from mutan_jax.errors import UserError
from mutan_jax.files import AnyPath, PathLike
from mutan_jax.fusion.costs import count_values
from mutan_jax.run_folder import MANIFEST, RunRecord, find_run
from mutan_jax.saved_weights import saved_steps


def inspect(folder: PathLike, data: PathLike | None = None, rows: int = 3) -> dict[str, Any]:
    """Describes a data set, or a run and how its vocabulary meets a data set.

    Args:
        folder: a data set or a run. A data set's words and answers are those that a default config would take.
        data: for a run, another data set than the one of training.
        rows: the number of sample rows from each split.
    """
    if ((found := find_run(folder)) / MANIFEST).is_file():
        return _of_run(found, data, rows)
    if not Path(folder, datasets.MANIFEST).is_file():
        raise UserError(f"{folder} is neither a data set nor a run: it has no {datasets.MANIFEST} or {MANIFEST}.")
    if data:
        raise UserError(f"--data is for a run, and {folder} is a data set.")
    dataset = Dataset(folder)
    config, vocabulary = make_config(dataset.task), None
    if "train" in dataset.counts:
        train = dataset.split("train")
        words = common_words(train[TEXT_COLUMN[dataset.task]].to_pylist(), config.text.min_word_count)
        answers = []
        if dataset.task == "vqa":
            train = AnswerClasses(dataset.metric, all_answers(train)).respelt(train)
            answers = commonest(train["answer"].to_pylist())[: config.answers.classes]
        vocabulary = Vocabulary(words, answers)
    return {"data": _of_dataset(dataset, config, vocabulary, rows)}


def _of_run(folder: AnyPath, data: PathLike | None, rows: int) -> dict[str, Any]:
    record = RunRecord.read(folder)
    blueprint = record.blueprint
    run = {
        "folder": str(folder),
        "task": blueprint.config.task,
        "made_by": record.made_by,
        "steps": saved_steps(folder, blueprint),
        "parameters": count_values(blueprint.template()["params"]),
        "words": len(blueprint.vocabulary.words) - 1,
        "answers": len(blueprint.vocabulary.answers),
        "features": {"origin": blueprint.origin, "shape": list(blueprint.shape)},
    }
    if not data and not (record.data and (record.data / datasets.MANIFEST).is_file()):
        return {"run": run}
    dataset = Dataset(data or str(record.data)).for_task(blueprint.config.task)
    return {"run": run, "data": _of_dataset(dataset, blueprint.config, blueprint.vocabulary, rows)}


def _of_dataset(dataset: Dataset, config: ConfigDict, vocabulary: Vocabulary | None, rows: int) -> dict[str, Any]:
    return {
        "folder": str(dataset.folder),
        "task": dataset.task,
        "format": dataset.name,
        "metric": dataset.metric,
        "photos": str(dataset.photos),
        "features": store_summary(dataset.features_folder),
        "splits": {split: _of_split(dataset, split, config, vocabulary, rows) for split in dataset.counts},
        "shared_images": {pair: len(names) for pair, names in dataset.shared_images().items()},
        "left_out": {reason: len(names) for reason, names in dataset.left_out.items()},
    }


def _of_split(
    dataset: Dataset, split: str, config: ConfigDict, vocabulary: Vocabulary | None, rows: int
) -> dict[str, Any]:
    """Shares are in percent, and None where nothing is there to count."""
    table = dataset.split(split)
    sentences = list(map((vocabulary or Vocabulary([])).words_of, table[TEXT_COLUMN[config.task]].to_pylist()))
    lengths, unknown, coverage = np.array([len(words) for words in sentences]), None, None
    if vocabulary:
        unknown = 100 * sum(word not in vocabulary.word_ids for word in itertools.chain(*sentences)) / lengths.sum()
        if vocabulary.answers and table["answers"][0].as_py():
            answers = AnswerClasses(dataset.metric, vocabulary.answers).respelt(table)["answer"]
            coverage = 100 * pc.mean(pc.is_in(answers, pa.array(vocabulary.answers))).as_py()
    return {
        "count": len(table),
        "images": len(table["image"].unique()),
        "mean_words": lengths.mean().item(),
        "most_words": lengths.max().item(),
        "cut_short": 100 * (lengths > config.text.max_words).mean().item(),
        "unknown_words": None if unknown is None else float(unknown),
        "answer_coverage": coverage,
        "samples": table.take(np.linspace(0, len(table) - 1, max(0, min(rows, len(table))), dtype=int)).to_pylist(),
    }
