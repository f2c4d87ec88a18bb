"""DAQUAR: a line of question, which names its photo, and then a line of comma-separated answers."""

import re
from pathlib import Path

from mutan_jax.data.records import QUESTIONS, Question
from mutan_jax.data.sources.questions import checked
from mutan_jax.data.sources.source import Format, Source
from mutan_jax.errors import UserError
from mutan_jax.storage.reading import read_lines

_PHOTO_NAME = re.compile(r"image(\d+)", re.IGNORECASE)
_CLOSING_MENTION = re.compile(r"\s+in\s+(?:th(?:e|is)\s+)?image\d+(?=\s*\??$)", re.IGNORECASE)
_PHOTO_FOLDERS = ("nyu_depth_images", "images")


def read(folder: Path) -> Source:
    files = {split: folder / f"qa.894.raw.{split}.txt" for split in ("train", "test")}
    splits = {split: read_file(file) for split, file in files.items() if file.is_file()}
    if not splits:
        raise UserError(f"{folder} holds neither {files['train'].name} nor {files['test'].name}.")
    return Source(splits, photos=next((folder / name for name in _PHOTO_FOLDERS if (folder / name).is_dir()), folder))


def read_file(file: Path) -> list[Question]:
    """Numbers the questions from 0, in the file's order."""
    lines = read_lines(file)
    questions: list[Question] = []
    for (number, line), (_, answer_line) in zip(lines[::2], [*lines[1::2], (0, "")], strict=False):
        photos = {f"image{int(digits)}" for digits in _PHOTO_NAME.findall(line)}
        if len(photos) != 1:
            raise UserError(
                f"{file}, line {number}: expected a question that names one photo, as in 'image3': {line!r}"
            )
        # Sorted, so that the orders of one list are one class.
        answer = ", ".join(sorted({item.strip() for item in answer_line.split(",")} - {""}))
        if not answer or _PHOTO_NAME.search(answer):
            raise UserError(f"{file}, line {number}: no answer follows this question: {line!r}")
        # The photo's number would let a model learn answers by heart.
        question = _PHOTO_NAME.sub("image", _CLOSING_MENTION.sub("", line))
        questions.append(Question(len(questions), photos.pop(), question, answer, (answer,)))
    return checked(questions, file)


FORMAT = Format(
    "Daquar",
    "DAQUAR (Malinowski and Fritz, 2014): questions about the indoor photos of NYU-Depth v2.",
    "https://arxiv.org/abs/1410.0210",
    QUESTIONS,
    "set",
    read,
)
