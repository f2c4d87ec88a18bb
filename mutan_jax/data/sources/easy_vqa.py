"""easy-VQA: per split, `questions.json` with [question, answer, image id] rows beside a folder `images`."""

from pathlib import Path

from mutan_jax.data.records import QUESTIONS, Question
from mutan_jax.data.sources.questions import checked
from mutan_jax.data.sources.source import Format, Source
from mutan_jax.errors import UserError
from mutan_jax.storage.reading import read_json


def read(folder: Path) -> Source:
    if (folder / "data").is_dir():  # The installed package, whose splits lie one level down.
        folder = folder / "data"
    return Source({split: _read_split(folder, split) for split in ("train", "test")}, photos=folder)


def _read_split(folder: Path, split: str) -> list[Question]:
    file = folder / split / "questions.json"
    rows = read_json(file)
    questions = []
    for index, row in enumerate(rows if isinstance(rows, list) else [rows]):
        match row:
            case [str(question), str(answer), int(image) | str(image)] if answer and str(image).isdecimal():
                questions.append(Question(index, f"{split}/images/{int(image)}.png", question, answer, (answer,)))
            case _:
                raise UserError(f"{file}, row {index}: expected [question, answer, image id], not {row!r:.80}.")
    return checked(questions, file)


FORMAT = Format(
    "EasyVqa",
    "easy-VQA (Zhou): generated questions about coloured shapes.",
    "https://github.com/vzhou842/easy-VQA",
    QUESTIONS,
    "exact",
    read,
)
