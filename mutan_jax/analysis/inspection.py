"""What a data set or a run holds, in the figures that explain a poor result before it is trained for."""

import itertools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mutan_jax.aliases import Report
from mutan_jax.data import dataset as datasets
from mutan_jax.data.classes import AnswerClasses
from mutan_jax.data.dataset import Dataset
from mutan_jax.errors import UserError
from mutan_jax.features.store import store_folder, store_names, store_summary
from mutan_jax.fusion.costs import count_values
from mutan_jax.runs.folder import find_run
from mutan_jax.runs.record import MANIFEST
from mutan_jax.runs.start import starting_vocabulary, with_fitting_max_words
from mutan_jax.runs.training import Start
from mutan_jax.runs.weights import saved_steps
from mutan_jax.storage.paths import AnyPath, PathLike
from mutan_jax.tasks import TASKS
from mutan_jax.text.vocabulary import Vocabulary
from mutan_jax.training.config import Config
from mutan_jax.workflows.load import read_record


def inspect(folder: PathLike, data: PathLike | None = None, rows: int = 3) -> Report:
    """Describes a data set, or a run and how its vocabulary meets a data set.

    Args:
        folder: a data set or a run. A data set's words and answers are those that a default config would take.
        data: for a run, another data set than the one of training.
        rows: the number of sample rows from each split.
    """
    found = find_run(folder)
    if (found / MANIFEST).is_file():
        return _of_run(found, data, rows)
    if not (found / datasets.MANIFEST).is_file():
        raise UserError(f"{folder} is neither a data set nor a run: it has no {datasets.MANIFEST} or {MANIFEST}.")
    if data:
        raise UserError(f"--data is for a run, and {folder} is a data set.")
    dataset = Dataset(folder)
    task = TASKS[dataset.task]
    config, vocabulary = task.config(task=dataset.task), None
    if "train" in dataset.counts:
        sentences = dataset.split("train")[dataset.kind.text].to_pylist()
        vocabulary = starting_vocabulary(config, sentences, task.training.select(config, [dataset], Start())[1], None)
        config = with_fitting_max_words(config, vocabulary, sentences)
    return {"data": _of_dataset(dataset, config, vocabulary, rows)}


def _of_run(folder: AnyPath, data: PathLike | None, rows: int) -> Report:
    record = read_record(folder)
    spec = record.spec
    run = {
        "folder": str(folder),
        "task": spec.config.task,
        "made_by": record.made_by,
        "command": record.command,
        "steps": saved_steps(folder, spec),
        "parameters": count_values(spec.template()["params"]),
        "words": len(spec.vocabulary.words) - 1,
        "answers": len(spec.vocabulary.answers),
        "features": {"origin": spec.origin, "shape": list(spec.shape)},
        "tower": spec.tower and spec.tower.origin,
    }
    if not data and not (record.data and (record.data / datasets.MANIFEST).is_file()):
        return {"run": run}
    dataset = Dataset(data or str(record.data)).holding(spec.config.RECORDS)
    report = _of_dataset(dataset, spec.config, spec.vocabulary, rows)
    if spec.tower:  # It reads pieces of words, up to a limit of its own.
        for split, about in report["splits"].items():
            tokens = spec.tower.tokens(dataset.split(split)[dataset.kind.text].to_pylist(), cut=False)
            about |= {
                "unknown_words": None,
                "cut_short": 100 * tokens[:, spec.reader.max_tokens :].any(axis=1).mean().item(),
            }
    return {"run": run, "data": report}


def _of_dataset(dataset: Dataset, config: Config, vocabulary: Vocabulary | None, rows: int) -> Report:
    return {
        "folder": str(dataset.folder),
        "task": dataset.task,
        "format": dataset.name,
        "metric": dataset.metric,
        "photos": str(dataset.photos),
        "features": store_summary(dataset.features_folder),
        "named_features": {
            name: store_summary(store_folder(dataset, name)) for name in store_names(dataset.folder) if name
        },
        "splits": {split: _of_split(dataset, split, config, vocabulary, rows) for split in dataset.counts},
        "shared_images": {pair: len(names) for pair, names in dataset.shared_images().items()},
        "left_out": {reason: len(names) for reason, names in dataset.left_out.items()},
    }


def _of_split(dataset: Dataset, split: str, config: Config, vocabulary: Vocabulary | None, rows: int) -> Report:
    """Shares are in percent, and None where nothing is there to count."""
    table = dataset.split(split)
    sentences = list(map((vocabulary or Vocabulary([])).words_of, table[dataset.kind.text].to_pylist()))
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
