"""The record that every reader of questions returns."""

from pathlib import Path
from typing import NamedTuple

from mutan_jax.data.text import require_short, tokenize
from mutan_jax.errors import UserError
from mutan_jax.files import Zipped


class Question(NamedTuple):
    question_id: int
    image: str  # A path under the folder of photos. Without a suffix, it may be a PNG or a JPEG.
    question: str
    answer: str = ""  # The commonest one. Empty where the answers are not public.
    answers: tuple[str, ...] = ()  # One from each person who was asked.
    question_type: str = ""
    answer_type: str = ""


def checked(questions: list[Question], file: Path | Zipped, has_text: bool = True) -> list[Question]:
    """Returns a file's questions, if they are fit to use."""
    if not questions:
        raise UserError(f"{file} holds no questions.")
    seen = set()
    for question in questions:
        if question.question_id in seen:
            raise UserError(f"{file}: question id {question.question_id} appears twice.")
        require_short(
            max(question.question, *question.answers, "", key=len), f"{file}: question {question.question_id}"
        )
        if has_text and not tokenize(question.question):
            raise UserError(f"{file}: question {question.question_id} has no words.")
        seen.add(question.question_id)
    return questions
