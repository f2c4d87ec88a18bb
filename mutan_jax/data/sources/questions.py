"""What the readers of questions share."""

from pathlib import Path

from mutan_jax.data.records import Question
from mutan_jax.errors import UserError
from mutan_jax.storage.paths import Zipped
from mutan_jax.text.tokenizer import has_words, require_short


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
        if has_text and not has_words(question.question):
            raise UserError(f"{file}: question {question.question_id} has no words.")
        seen.add(question.question_id)
    return questions
