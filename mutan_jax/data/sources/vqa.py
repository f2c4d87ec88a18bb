"""VQA v1 and v2, open-ended, under the file names that visualqa.org gives them."""

import re
import sys
from pathlib import Path
from typing import Any

from mutan_jax.data.records import QUESTIONS, Question
from mutan_jax.data.sources.questions import checked
from mutan_jax.data.sources.source import Format, Source, find_file, layout_of
from mutan_jax.errors import UserError, first_few
from mutan_jax.storage.paths import Zipped
from mutan_jax.storage.reading import read_json, zipped_files

_PREFIXES = {"v1": "", "v2": "v2_"}
_SUBSETS = {"train": "train2014", "val": "val2014", "test": "test2015", "test-dev": "test-dev2015"}
_TEST_QUESTIONS = {"vqa/v1": 244_302, "vqa/v2": 447_793}


def submission_problem(name: str, split: str, count: int) -> str | None:
    """Says why the evaluation server would reject the answers to a split of the data set `name`."""
    if name not in _TEST_QUESTIONS or not split.startswith("test") or count == _TEST_QUESTIONS[name]:
        return None
    advice = "Use --split test, also for test-dev." if split == "test-dev" else "Prepare the whole file of questions."
    return f"The server needs all {_TEST_QUESTIONS[name]:,} test questions, and these are {count:,}. {advice}"


def find_version(folder: Path) -> str:
    found = [version for version in _PREFIXES if _question_files(folder, version)]
    if len(found) > 1:
        raise UserError(f"{folder} holds both VQA v1 and v2. Give the format as vqa/v1 or vqa/v2.")
    return found[0] if found else "v2"


def read(folder: Path, version: str) -> Source:
    files = _question_files(folder, version)
    if not files:
        raise UserError(f"{folder} holds no file like {_PREFIXES[version]}OpenEnded_mscoco_train2014_questions.json.")
    splits = {}
    for split, file in files.items():
        splits[split] = _read_questions(file, photo_set=_SUBSETS[split].replace("-dev", ""))
        if split in ("train", "val"):
            name = f"{_PREFIXES[version]}mscoco_{_SUBSETS[split]}_annotations.json"
            splits[split] = _join(splits[split], file, _find(folder, name) or folder / name)
    return Source(splits, photos=folder)


def read_annotations(file: Path | Zipped) -> list[Question]:
    """Returns the answers that a file holds, as questions without text whose `image` is COCO's bare id."""
    if isinstance(file, Path) and file.suffix.lower() == ".zip":
        file = next((member for member in zipped_files(file) if member.name.endswith("annotations.json")), file)
    with layout_of(file, "VQA annotations"):
        annotations = [
            Question(
                question_id=int(record["question_id"]),
                image=str(int(record["image_id"])),
                question="",
                answer=str(record["multiple_choice_answer"]),
                answers=tuple(each if isinstance(each, str) else each["answer"] for each in record["answers"]),
                question_type=str(record.get("question_type", "")),
                answer_type=str(record.get("answer_type", "")),
            )
            for record in read_json(file, _bare_answer)["annotations"]
        ]
    if unanswered := [a.question_id for a in annotations if not a.answers]:
        raise UserError(f"{file} has an empty list of answers for question {first_few(unanswered)}.")
    return checked(annotations, file, has_text=False)


def _bare_answer(record: dict[str, Any]) -> Any:
    """As objects, the four million answers of training would take a gigabyte more."""
    return sys.intern(str(record["answer"])) if "answer" in record and "answers" not in record else record


def _read_questions(file: Path | Zipped, photo_set: str) -> list[Question]:
    with layout_of(file, "VQA questions"):
        questions = [
            Question(int(record["question_id"]), _photo(photo_set, record["image_id"]), record["question"] or "")
            for record in read_json(file)["questions"]
        ]
        return checked(questions, file)


def _join(questions: list[Question], questions_file: Path | Zipped, annotations_file: Path | Zipped) -> list[Question]:
    """Pairs by id, as nothing promises that the two files share an order."""
    annotations = {a.question_id: a for a in read_annotations(annotations_file)}
    if missing := [q.question_id for q in questions if q.question_id not in annotations]:
        raise UserError(f"{annotations_file} has no answers for question {first_few(missing)} of {questions_file}.")
    if extra := sorted(annotations.keys() - {q.question_id for q in questions}):
        raise UserError(f"{annotations_file} answers question {first_few(extra)}, which {questions_file} lacks.")
    if moved := [q.question_id for q in questions if _coco_id(q.image) != int(annotations[q.question_id].image)]:
        raise UserError(f"{annotations_file} and {questions_file} name other images for question {first_few(moved)}.")
    return [annotations[q.question_id]._replace(image=q.image, question=q.question) for q in questions]


def _photo(photo_set: str, image_id: int | str) -> str:
    return f"{photo_set}/COCO_{photo_set}_{int(image_id):012d}.jpg"


def _coco_id(photo: str) -> int:
    return int(photo.removesuffix(".jpg").rpartition("_")[2])


def _question_files(folder: Path, version: str) -> dict[str, Path | Zipped]:
    pattern = _PREFIXES[version] + "OpenEnded_mscoco_{}_questions.json"
    files = {split: _find(folder, pattern.format(subset)) for split, subset in _SUBSETS.items()}
    return {split: file for split, file in files.items() if file}


def _find(folder: Path, name: str) -> Path | Zipped | None:
    """The zips of photos, which are slow to list, are told from these by their names."""
    archives = (file for file in sorted(folder.glob("[!.]*.zip")) if re.search("(?i)question|annotation", file.name))
    members = (member for archive in archives for member in zipped_files(archive) if member.name == name)
    return find_file(folder, name) or next(members, None)


FORMAT = Format(
    "Vqa",
    "Open-ended VQA on COCO photos: v1 (Antol et al., 2015) and v2 (Goyal et al., 2017).",
    "https://visualqa.org",
    QUESTIONS,
    "vqa",
    read,
    versions=("v2", "v1"),
    find_version=find_version,
)
