"""Made-up inputs in the shape of real files, which release 0.3.0 misread or refused."""

import pytest

from mutan_jax import UserError
from mutan_jax.data.dataset import Dataset
from mutan_jax.data.splits import arranged
from mutan_jax.metrics import accuracy
from mutan_jax.text.tokenizer import split_words
from tests.data.tables import counts, read_source, records
from tests.toy import REFERENCE

CASES = REFERENCE / "cases"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("split-named-validate", {"train": 10, "val": 5, "test": 3}),
        ("lone-test-file", {"test": 16}),
        ("lone-test-file/test.csv", {"test": 16}),
        ("data-split-column.csv", {"train": 108, "val": 12, "test": 40}),
        ("image-folder", {"train": 8, "val": 2, "test": 2}),
        ("image-folder/test", {"test": 2}),
        ("wrapped.json", {"train": 1, "val": 1, "test": 1}),
    ],
)
def test_each_split_has_its_rows(name, expected):
    assert counts(read_source(CASES / name)) == expected


def test_identical_photos_are_on_one_side():
    for split in arranged(read_source(CASES / "twins/q.csv")).splits.values():
        assert len(split) == 2 * len({record.image.replace(" (1)", "") for record in split})


def test_a_missing_photo_is_not_replaced_by_its_mask():
    with pytest.raises(UserError, match=r"line 5: .* has no photo d\.jpg.*masks/d\.jpg.*--any-folder"):
        read_source(CASES / "namesake/q.csv")
    source = read_source(CASES / "namesake/q.csv", skip_missing=True)
    assert (source.photos.name, source.left_out) == ("photos", {"images with text but no photo": ["d.jpg"]})


def test_an_object_keyed_by_id_keeps_its_ids():
    found = [question[:2] for question in records(read_source(CASES / "keyed-by-id.json"))]
    assert found == [(100, "p0.jpg"), (101, "p1.jpg"), (102, "p2.jpg")]


def test_questions_in_a_column_text_are_questions():
    questions = read_source(CASES / "questions-in-text.jsonl").splits["test"]
    assert [question[2:5] for question in questions] == [("What colour is the kite?", "", ())] * 8


@pytest.mark.parametrize(
    ("name", "image", "caption"),
    [("headerless.tsv", 0, 1), ("open-quote.tsv", 1, 0), ("open-quote-ids.tsv", 0, 1)],
)
def test_each_line_of_a_tsv_is_a_row(name, image, caption):
    lines = [line.split("\t") for line in (CASES / name).read_text().splitlines()]
    has_header = name != "headerless.tsv"
    source = read_source(CASES / name, columns=None if has_header else {"image": 1, "caption": 2})
    assert [record[1:] for record in records(source)] == [(line[image], line[caption]) for line in lines[has_header:]]


def test_a_json_string_in_brackets_is_one_answer():
    assert read_source(CASES / "bracketed-answer").splits["val"][0].answers == ("[1991, 1998]",)


def test_one_blank_among_ten_does_not_change_the_metric():
    source = read_source(CASES / "nine-answers.jsonl")
    answers = [question.answers for question in records(source)]
    assert accuracy(["red"] * len(answers), answers, source.metric)["accuracy"] == pytest.approx(30, abs=0.1)


def test_the_refusal_of_a_blank_answer_names_the_option_that_skips_it(mutan, tmp_path):
    command = "prepare", "table", CASES / "one-blank-answer.json", "--out", tmp_path
    assert "--skip-blank" in mutan(*command, status=2).err
    assert (
        "Left out rows without words or an answer (1): one-blank-answer.json, entry"
        in mutan(*command, "--skip-blank").err
    )
    assert sum(Dataset(tmp_path).counts.values()) == 9


def test_only_the_label_of_multiple_choice_is_right():
    labels = [line.split(",")[-1] for line in (CASES / "choices.csv").read_text().splitlines()[1:]]
    questions = records(read_source(CASES / "choices.csv"))
    assert [question.answers for question in questions] == [(label,) for label in labels]
    assert {question.choices for question in questions} == {("red", "green", "blue", "black")}


def test_thai_is_cut_into_words():
    cat, dog = (split_words(record.caption) for record in records(read_source(CASES / "thai.csv"))[:2])
    assert (cat[-3:], dog[-3:], "กำลัง" in cat) == (["แมว", "สี", "ดำ"], ["สุนัข", "สี", "ขาว"], True)


def test_marks_and_case_make_no_new_words():
    words = [split_words(record.caption) for record in records(read_source(CASES / "marks.csv"))]
    assert words[::2] == words[1::2]
    assert [len(each) for each in words[::2]] == [3, 3, 2]
