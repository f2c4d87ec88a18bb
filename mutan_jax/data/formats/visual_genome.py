"""The questions of Visual Genome, to train on beside those of VQA."""

from pathlib import Path

from mutan_jax.data.formats.questions import Question, checked
from mutan_jax.data.formats.source import Source, find_file, layout_of
from mutan_jax.data.text import tokenize
from mutan_jax.errors import UserError
from mutan_jax.files import photos_under, read_json
from mutan_jax.metrics.vqa import normalize

QUESTIONS, IMAGE_DATA = "question_answers.json", "image_data.json"


def read(folder: Path) -> Source:
    """All of it is `train`. Answers are normalised as by VQA's scorer, so "Two." is "2" and "A dog." is "dog"."""
    if (file := find_file(folder, QUESTIONS)) is None:
        raise UserError(f"{folder} holds no {QUESTIONS}.")
    photos = {Path(name).stem: name for name in photos_under(folder, 2) if (folder / name).stat().st_size}
    questions, without_photo, without_words, names = [], [], [], {}
    with layout_of(file, "Visual Genome questions"):
        for image in read_json(file):
            number = str(int(image["id"]))
            names[number] = photos.get(number, f"{number}.jpg")  # With no photo here, all are taken to be elsewhere.
            if photos and number not in photos:
                without_photo += [names[number]] * bool(image["qas"])
                continue
            for record in image["qas"]:
                text, answer = record["question"] or "", normalize(str(record["answer"] or ""))
                if tokenize(text) and answer:
                    questions.append(Question(int(record["qa_id"]), names[number], text, answer, (answer,)))
                else:
                    without_words.append(str(record["qa_id"]))
    left_out = {
        "images with questions but no photo": without_photo,
        "questions that lack words or an answer": without_words,
    }
    left_out = {reason: culprits for reason, culprits in left_out.items() if culprits}
    return Source({"train": checked(questions, file)}, folder, left_out, _coco_ids(folder, names), validated=False)


def _coco_ids(folder: Path, names: dict[str, str]) -> dict[str, int] | None:
    if (file := find_file(folder, IMAGE_DATA)) is None:
        return None
    with layout_of(file, "Visual Genome image data"):
        ids = {str(int(image.get("image_id") or image["id"])): image["coco_id"] for image in read_json(file)}
        if undescribed := [number for number in names if number not in ids]:
            raise UserError(f"{file} does not describe image {undescribed[0]} of {QUESTIONS}.")
        return {names[number]: int(ids[number]) for number in names if ids[number] is not None}
