"""The questions of Visual Genome, to train on beside those of VQA."""

from pathlib import Path

from mutan_jax.data.photo_files import photos_under
from mutan_jax.data.records import QUESTIONS, Question
from mutan_jax.data.sources.questions import checked
from mutan_jax.data.sources.source import Format, Source, find_file, layout_of
from mutan_jax.errors import UserError
from mutan_jax.metrics.vqa import normalize
from mutan_jax.storage.reading import read_json
from mutan_jax.text.tokenizer import has_words

QUESTIONS_FILE, IMAGE_DATA = "question_answers.json", "image_data.json"


def read(folder: Path) -> Source:
    """All of it is `train`. Answers are normalised as by VQA's scorer, so "Two." is "2" and "A dog." is "dog"."""
    file = find_file(folder, QUESTIONS_FILE)
    if file is None:
        raise UserError(f"{folder} holds no {QUESTIONS_FILE}.")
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
                if has_words(text) and answer:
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
    file = find_file(folder, IMAGE_DATA)
    if file is None:
        return None
    with layout_of(file, "Visual Genome image data"):
        ids = {str(int(image.get("image_id") or image["id"])): image["coco_id"] for image in read_json(file)}
        if undescribed := [number for number in names if number not in ids]:
            raise UserError(f"{file} does not describe image {undescribed[0]} of {QUESTIONS_FILE}.")
        return {names[number]: int(ids[number]) for number in names if ids[number] is not None}


FORMAT = Format(
    "VisualGenomeQa",
    "The questions of Visual Genome (Krishna et al., 2017), with their answers normalised as VQA's are.",
    "https://homes.cs.washington.edu/~ranjay/visualgenome",
    QUESTIONS,
    "exact",
    read,
)
