"""Scoring answers against a split's annotations, from memory or from a results file."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mutan_jax.data.formats import daquar, vqa
from mutan_jax.data.learnt import ScoredSplit
from mutan_jax.errors import UserError, first_few
from mutan_jax.files import PathLike, read_json
from mutan_jax.metrics import accuracy


def score_split(predictions: Sequence[str], split: ScoredSplit, rules: str) -> dict[str, Any]:
    """Scores one prediction for every question, whether or not the model could have given its answer."""

    def of_some(chosen: np.ndarray) -> dict[str, Any]:
        questions = split.examples.filter(chosen)
        answers, *types = (questions[name].to_pylist() for name in ("answers", "answer_type", "question_type"))
        return accuracy(list(itertools.compress(predictions, chosen)), answers, split.dataset.metric, rules, *types)

    return split.report(of_some)


def score(results: PathLike, annotations: PathLike, rules: str = "2021") -> dict[str, Any]:
    """Scores a results file, ours or anyone's, which must cover exactly the annotated questions.

    Args:
        results: a JSON list of `{"question_id": ..., "answer": ...}`.
        annotations: a VQA annotations file, or a `.txt` file of DAQUAR.
        rules: the official scorer's year, `2021` or `2016`.
    """
    results, annotations = Path(results), Path(annotations)
    read, metric = (daquar.read_file, "set") if annotations.suffix == ".txt" else (vqa.read_annotations, "vqa")
    questions, predictions = read(annotations), _read_results(results)
    ids = [question.question_id for question in questions]
    if missing := [id_ for id_ in ids if id_ not in predictions]:
        raise UserError(f"{results} has no answer to question {first_few(missing)} of {annotations}.")
    if extra := sorted(predictions.keys() - set(ids)):
        raise UserError(f"{results} answers question {first_few(extra)}, which {annotations} lacks.")
    return accuracy(
        [predictions[id_] for id_ in ids],
        [question.answers for question in questions],
        metric,
        str(rules),
        answer_types=[question.answer_type for question in questions],
        question_types=[question.question_type for question in questions],
    )


def _read_results(file: Path) -> dict[int, str]:
    entries = read_json(file)
    if not isinstance(entries, list):
        raise UserError(f"{file} is not a results file: it holds no list.")
    predictions = {}
    for index, entry in enumerate(entries):
        match entry:
            # Tables tend to export an id as "42" or 42.0.
            case {"question_id": id_, "answer": str(answer) | int(answer)} if re.fullmatch(r"\d+(\.0)?", str(id_)):
                question_id = int(str(id_).removesuffix(".0"))
                if question_id in predictions:
                    raise UserError(f"{file} answers question {question_id} twice.")
                predictions[question_id] = str(answer)
            case _:
                raise UserError(f"{file}, entry {index}: expected a question_id and an answer, not {entry!r:.80}.")
    return predictions
