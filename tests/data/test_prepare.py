import json
import re
from pathlib import Path

import pytest

from mutan_jax import UserError, prepare
from mutan_jax.data import builders
from mutan_jax.data.dataset import Dataset
from mutan_jax.data.sources import daquar, easy_vqa, vqa
from mutan_jax.data.tensorflow import tfds
from tests import toy

QUESTIONS, ANNOTATIONS = "v2_OpenEnded_mscoco_val2014_questions.json", "v2_mscoco_val2014_annotations.json"
DAQUAR = "what is on the desk in the image3 ?\nlamp, book\nwhat is left of the image12 in this image12 ?\nwall\n"


def test_vqa_questions_meet_their_answers_by_id(prepared):
    dataset = Dataset(prepared)
    assert dataset.counts == {"train": 48, "val": 15, "test": 6}
    assert dataset.split("val").to_pylist()[0] == {
        "question_id": 100_000,
        "image": "val2014/COCO_val2014_000000000100.jpg",
        "question": "What color is the wall?",
        "answer": "green",
        "answers": ["green"] * 9 + ["unsure"],
        "question_type": "what",
        "answer_type": "other",
    }
    assert dataset.split("test")["answers"].to_pylist() == [[]] * 6


def test_the_records_load_with_tfds(prepared):
    records = builders.Vqa(data_dir=prepared / "tfds", config="v2").as_dataset("val")
    assert [record["question"] for record in tfds.as_numpy(records)][:2] == [
        b"What color is the wall?",
        b"Is it red?",
    ]


def test_vqa_v1_is_recognised_and_a_folder_of_both_versions_is_ambiguous(tmp_path, prepared):
    source = toy.write_vqa(tmp_path / "source", prefix="")
    dataset = prepare("vqa", source, tmp_path / "v1")
    assert dataset.digests == Dataset(prepared).digests
    assert (dataset.folder / "tfds/vqa/v1").is_dir()
    with pytest.raises(UserError, match="vqa/v1 or vqa/v2"):
        prepare("vqa", toy.write_vqa(source), tmp_path / "both")


def test_test_dev_uses_the_photos_of_test(copy_of, source):
    folder = copy_of(source)
    (folder / "unzipped").mkdir()
    (folder / QUESTIONS).rename(folder / "unzipped/v2_OpenEnded_mscoco_test-dev2015_questions.json")
    assert vqa.read(folder, "v2").splits["test-dev"][0].image == "test2015/COCO_test2015_000000000100.jpg"


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        (QUESTIONS, lambda rows: rows.append(rows[0]), "question id 100000 appears twice"),
        (QUESTIONS, lambda rows: rows[1].update(question=" ?"), "question 100001 has no words"),
        (QUESTIONS, lambda rows: rows[1].pop("image_id"), "the field 'image_id' is missing"),
        (QUESTIONS, lambda rows: rows.pop(0), "answers question 100000, which"),
        (QUESTIONS, lambda rows: rows.clear(), "holds no questions"),
        (ANNOTATIONS, lambda rows: rows.pop(), "no answers for question 100000"),
        (ANNOTATIONS, lambda rows: rows[-1].update(image_id=7), "other images for question 100000"),
        (ANNOTATIONS, lambda rows: rows[-1].update(answers=[]), "empty list of answers for question 100000"),
    ],
)
def test_a_fault_in_a_vqa_file_names_the_file_and_the_cause(copy_of, source, name, damage, message):
    file = copy_of(source) / name
    content = json.loads(file.read_text())
    damage(*content.values())
    file.write_text(json.dumps(content))
    with pytest.raises(UserError, match=re.escape(message)) as caught:
        vqa.read(file.parent, "v2")
    assert name in str(caught.value)


def test_a_failure_leaves_no_data_set_and_a_second_try_succeeds(copy_of, source, prepared, tmp_path):
    file = copy_of(source) / ANNOTATIONS
    file.write_bytes(file.read_bytes()[:500])
    with pytest.raises(UserError, match=f"{ANNOTATIONS} is not valid JSON"):
        prepare("vqa", file.parent, tmp_path / "out")
    with toy.disk_full_at(1000), pytest.raises(UserError, match=r"Cannot write .*out.*File too large"):
        prepare("vqa", source, tmp_path / "out")
    assert not toy.contents(tmp_path / "out")
    assert prepare("vqa", source, tmp_path / "out").digests == Dataset(prepared).digests


def test_an_existing_folder_is_mended_but_never_overwritten(copy_of, source, data):
    out, other = copy_of(data), copy_of(source)
    (other / QUESTIONS).unlink()
    (out / "columns/val.arrow").write_bytes(b"cut short")
    with pytest.raises(UserError, match=r"val\.arrow is missing or damaged"):
        Dataset(out).split("val")
    prepare("vqa", source, out)
    with pytest.raises(UserError, match="already holds other questions"):
        prepare("vqa", other, out)
    with pytest.raises(UserError, match="holds other files"):
        prepare("vqa", source, other)
    assert toy.contents(out) == toy.contents(data)


def test_without_a_validation_split_whole_images_are_held_out_of_training(tmp_path):
    for split, images in {"train": range(40), "test": range(40, 43)}.items():
        lines = [f"what is thing {n} in the image{image} ?\nchair\n" for n in range(3) for image in images]
        (tmp_path / f"qa.894.raw.{split}.txt").write_text("".join(lines))
    dataset = prepare("daquar", tmp_path, tmp_path / "out")
    assert dataset.counts == {"train": 108, "val": 12, "test": 9}
    train, val = (set(dataset.split(name)["image"].to_pylist()) for name in ("train", "val"))
    assert (len(val), train ^ val) == (4, {f"image{image}" for image in range(40)})


@pytest.mark.parametrize(
    "content",
    [
        DAQUAR.encode(),
        DAQUAR.encode("utf-8-sig"),
        DAQUAR.encode("utf-16"),
        DAQUAR.replace("\n", " \r\n\r\n").strip().encode(),
    ],
    ids=["clean", "byte-order mark", "utf-16", "windows"],
)
def test_daquar_questions_lose_the_photos_number(tmp_path, content):
    (tmp_path / "qa.txt").write_bytes(content)
    assert [question[1:4] for question in daquar.read_file(tmp_path / "qa.txt")] == [
        ("image3", "what is on the desk ?", "book, lamp"),
        ("image12", "what is left of the image ?", "wall"),
    ]


@pytest.mark.parametrize(
    ("lost", "message"),
    [("lamp, book\n", "line 1: no answer"), ("wall\n", "line 3: no answer"), ("3", "line 1: expected a question")],
)
def test_a_fault_in_daquar_names_its_line(tmp_path, lost, message):
    (tmp_path / "qa.txt").write_text(DAQUAR.replace(lost, ""))
    with pytest.raises(UserError, match=message):
        daquar.read_file(tmp_path / "qa.txt")


def test_easy_vqa_reads_from_its_installed_package():
    source = easy_vqa.read(Path(pytest.importorskip("easy_vqa").__file__).parent)
    assert {split: len(questions) for split, questions in source.splits.items()} == {"train": 38_575, "test": 9_673}
    assert source.splits["train"][0][1:4] == ("train/images/0.png", "what is the blue shape?", "rectangle")
    assert (source.photos / source.splits["test"][-1].image).is_file()


@toy.needs_shared
def test_all_of_the_real_daquar_reads_with_no_photo_number_left():
    splits = daquar.read(toy.SHARED / "data/daquar").splits
    assert {split: len(questions) for split, questions in splits.items()} == {"train": 6795, "test": 5673}
    assert not [q for questions in splits.values() for q in questions if re.search(r"image\s*\d", q.question)]
