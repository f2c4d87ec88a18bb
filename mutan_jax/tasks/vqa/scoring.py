"""Scoring answers against a split's annotations, from memory or from a results file."""

import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from mutan_jax.aliases import Report
from mutan_jax.data.sources import daquar, vqa
from mutan_jax.errors import UserError, first_few
from mutan_jax.metrics import accuracy
from mutan_jax.runs.overlap import ScoredSplit
from mutan_jax.storage.paths import PathLike
from mutan_jax.storage.reading import read_json
from mutan_jax.text.tokenizer import split_words


def require_answers(split: ScoredSplit) -> pa.Table:
    if not split.examples["answers"][0].as_py():
        raise UserError(
            f"The {split.name} split of {split.dataset.folder} has no answers. `mutan predict` writes a file to submit."
        )
    return split.examples


def given_answers(split: ScoredSplit) -> list[list[str]]:
    return require_answers(split)["answers"].to_pylist()


def accuracy_lines(report: Report) -> Iterator[str]:
    yield f"{report['accuracy']:6.2f}%  all {report['count']:,} questions"
    if single := report.get("one_answer"):
        yield f"{single['accuracy']:6.2f}%  the {single['count']:,} with one answer"
    for answer_type, percent in report.get("per_answer_type", {}).items():
        yield f"{percent:6.2f}%  {answer_type}"


def question_types(questions: pa.Table) -> list[str]:
    """Where a data set has none, a question's type is its first three words, or "how many"."""

    def prefix(question: str) -> str:
        words = split_words(question)
        return " ".join(words[: 2 if words[:2] == ["how", "many"] else 3])

    typed = zip(questions["question_type"].to_pylist(), questions["question"].to_pylist(), strict=True)
    return [kind or prefix(text) for kind, text in typed]


def score(results: PathLike, annotations: PathLike, rules: str = "2021") -> Report:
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
