"""A table's questions: which may lack an answer, and how their answers are scored."""

import logging
from collections.abc import Sequence

from mutan_jax.data.records import Question
from mutan_jax.data.sources.entries import Entry
from mutan_jax.errors import UserError
from mutan_jax.text.vocabulary import commonest

logger = logging.getLogger(__name__)

_PEOPLE_OF_VQA = 10
_FEWEST_FOR_FULL_MARKS = 4


def question_of(entry: Entry) -> Question:
    answer = entry.commonest or (commonest(entry.answers)[0] if len(entry.answers) > 1 else "".join(entry.answers))
    types = entry.question_type, entry.answer_type
    return Question(entry.number, entry.image, entry.texts[0], answer, entry.answers, *types, entry.choices)


def unanswered(entries: Sequence[Entry], skip_blank: bool) -> list[Entry]:
    """Returns the questions to leave out. Only a whole test split may lack answers."""
    answered = {entry.split for entry in entries if entry.answers}
    blank = [entry for entry in entries if not entry.answers]
    blank = [entry for entry in blank if entry.split in answered or not entry.split.startswith("test")]
    if whole := next((entry for entry in blank if entry.split not in answered), None):
        raise UserError(
            f"{whole.place}: the question has no answer. Say which column holds it, with --column answer=NAME. "
            "Only a test split may lack them all: name such a file with --test."
        )
    if blank and not skip_blank:
        raise UserError(
            f"{blank[0].place}: the question has no answer. Leave out such rows ({len(blank):,}) with --skip-blank."
        )
    return blank


def metric_of(entries: Sequence[Entry]) -> str:
    """VQA's accuracy needs its ten people, give or take a blank: with two who agree, their answer scores a third."""
    answered = [entry for entry in entries if entry.answers]
    if 2 * sum(len(entry.answers) >= _PEOPLE_OF_VQA - 1 for entry in answered) <= len(answered):
        return "exact"
    if few := next((entry for entry in answered if len(entry.answers) < _FEWEST_FOR_FULL_MARKS), None):
        raise UserError(
            f"{few.place}: most questions have ten answers, and this has {len(few.answers)}, too few to score in full "
            "as in VQA. Give --metric vqa, or --metric exact to count any of a question's answers as right."
        )
    return "vqa"
