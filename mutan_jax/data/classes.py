"""The classes of a VQA model: answers that count as equal are one."""

import collections
import functools
from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from mutan_jax.metrics.report import answer_key
from mutan_jax.text.vocabulary import commonest


class AnswerClasses:
    """Spells the answers that are equal under a metric alike: as the first of them in `spellings`."""

    def __init__(self, metric: str, spellings: Iterable[str]) -> None:
        self._key = functools.cache(functools.partial(answer_key, metric))
        self._spellings: dict[str, str] = {}
        for spelling in spellings:
            self._spellings.setdefault(self._key(spelling), spelling)

    def respelt(self, questions: pa.Table) -> pa.Table:
        """Also takes the vote for each question's commonest answer again, where its answers were counted apart."""
        if all(self._spell(answer) == answer for answer in all_answers(questions)):
            return questions
        given, answers = questions["answers"].to_pylist(), questions["answer"].to_pylist()
        respelt = [list(map(self._spell, each)) for each in given]
        for row, answer in enumerate(answers):
            if len(given[row]) > 1 and answer == commonest(given[row])[0]:
                answer = commonest(respelt[row])[0]
            answers[row] = self._spell(answer)
        columns = {name: questions[name] for name in questions.column_names}
        if "choices" in columns:
            columns["choices"] = [list(map(self._spell, each)) for each in questions["choices"].to_pylist()]
        return pa.table(columns | {"answer": answers, "answers": respelt}, questions.schema)

    def _spell(self, answer: str) -> str:
        return self._spellings.get(self._key(answer), answer)


def all_answers(questions: pa.Table) -> Sequence[str]:
    """Returns each distinct spelling, the commonest first."""
    counts = collections.Counter[str]()
    lists = [name for name in ("answers", "choices") if name in questions.column_names]
    for column in (questions["answer"], *(pc.list_flatten(questions[name]) for name in lists)):
        counts.update({each["values"]: each["counts"] for each in column.value_counts().to_pylist()})
    return sorted(counts, key=lambda answer: (-counts[answer], answer))
