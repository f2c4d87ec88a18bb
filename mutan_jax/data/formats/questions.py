"""What every reader of questions returns."""

import hashlib
from pathlib import Path
from typing import NamedTuple

from mutan_jax.data.text import tokenize
from mutan_jax.errors import UserError

HELD_OUT_SHARE = 0.1


class Question(NamedTuple):
    question_id: int
    image: str  # A path under the folder of photos. Without a suffix, it may be a PNG or a JPEG.
    question: str
    answer: str = ""  # The commonest one. Empty where the answers are not public.
    answers: tuple[str, ...] = ()  # One from each person who was asked.
    question_type: str = ""
    answer_type: str = ""


class Source(NamedTuple):
    splits: dict[str, list[Question]]
    photos: Path


def checked(questions: list[Question], file: Path, has_text: bool = True) -> list[Question]:
    """Returns a file's questions, if they are fit to use."""
    if not questions:
        raise UserError(f"{file} holds no questions.")
    seen = set()
    for question in questions:
        if question.question_id in seen:
            raise UserError(f"{file}: question id {question.question_id} appears twice.")
        if has_text and not tokenize(question.question):
            raise UserError(f"{file}: question {question.question_id} has no words.")
        seen.add(question.question_id)
    return questions


def with_validation(splits: dict[str, list[Question]]) -> dict[str, list[Question]]:
    """Where there is no `val` split, moves a tenth of the training images into one, with all their questions."""
    if "val" in splits or "train" not in splits:
        return splits
    images = sorted({q.image for q in splits["train"]}, key=lambda name: hashlib.sha256(name.encode()).digest())
    if len(images) < 2:
        raise UserError("The training questions are all about one image, so none can be held out for validation.")
    held_out = set(images[: max(1, round(HELD_OUT_SHARE * len(images)))])
    return splits | {
        "train": [q for q in splits["train"] if q.image not in held_out],
        "val": [q for q in splits["train"] if q.image in held_out],
    }
