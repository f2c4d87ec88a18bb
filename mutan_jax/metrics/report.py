"""Accuracy over a split, overall and by type."""

import collections
import functools
import statistics
from collections.abc import Sequence

from mutan_jax.aliases import Report
from mutan_jax.errors import unknown
from mutan_jax.metrics.vqa import vqa_score, vqa_spellings

METRICS = ("vqa", "exact", "set")


def accuracy(
    predictions: Sequence[str],
    answers: Sequence[Sequence[str]],
    metric: str = "vqa",
    rules: str = "2021",
    answer_types: Sequence[str] = (),
    question_types: Sequence[str] = (),
) -> Report:
    """Returns `accuracy` in percent and `count`, with the accuracy of each type where types are given.

    Args:
        predictions: one per question.
        answers: for each question, the answers of the people who were asked.
        metric: `vqa` is the official one, under `rules`. `exact` accepts any of the answers, ignoring letter case.
            `set` compares comma-separated lists as sets, and also reports the questions with `one_answer`.
    """
    scores = question_scores(predictions, answers, metric, rules)
    report = _summary(scores)
    if metric == "set":
        single = [score for score, given in zip(scores, answers, strict=True) if len(_items(given[0])) == 1]
        report |= {"one_answer": _summary(single)} if single else {}
    for name, types in {"per_answer_type": answer_types, "per_question_type": question_types}.items():
        if any(types):
            groups = sorted(rows_by_type(types).items())
            report[name] = {kind: _summary([scores[row] for row in rows])["accuracy"] for kind, rows in groups}
    return report


def rows_by_type(types: Sequence[str]) -> dict[str, list[int]]:
    """Returns the rows of each type, the commonest first."""
    rows = collections.defaultdict(list)
    for row, kind in enumerate(types):
        rows[kind].append(row)
    return dict(sorted(rows.items(), key=lambda item: -len(item[1])))


def question_scores(
    predictions: Sequence[str], answers: Sequence[Sequence[str]], metric: str = "vqa", rules: str = "2021"
) -> list[float]:
    """Returns each prediction's score, from 0 to 1."""
    pairs = zip(predictions, answers, strict=True)
    if metric == "vqa":
        return [vqa_score(prediction, given, rules) for prediction, given in pairs]
    if metric not in METRICS:
        raise unknown("metric", metric, METRICS)
    key = functools.partial(answer_key, metric)
    return [float(key(prediction) in map(key, given[:1] if metric == "set" else given)) for prediction, given in pairs]


def answer_key(metric: str, answer: str) -> str:
    """Is the same for answers that count as equal. VQA's metric has no such key: it depends on the other people."""
    if metric == "set":
        return ",".join(sorted(_items(answer)))
    return answer.strip().casefold() if metric == "exact" else answer


def spellings(metric: str, answer: str) -> set[str]:
    """A prediction can score against an answer only if the two share one of these."""
    return vqa_spellings(answer) if metric == "vqa" else {answer_key(metric, answer)}


def _items(answer: str) -> set[str]:
    return {item.strip() for item in answer.casefold().split(",")} - {""}


def _summary(scores: Sequence[float]) -> Report:
    return {"accuracy": 100 * statistics.fmean(scores), "count": len(scores)}
