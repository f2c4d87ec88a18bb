"""A table's answers: lists, blanks, the metric and multiple choice."""

import re

import pytest

from mutan_jax import UserError, prepare
from tests.data.tables import as_csv, as_lines, as_parquet, read, records, write


def asked(*cells):
    return [{"image": f"{number}.jpg", "question": "Why?"} | own for number, own in enumerate(cells)]


def as_table(objects):
    return as_csv([objects[0].keys(), *(each.values() for each in objects)])


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("a.csv", ["[1, 2]", "[3]"], [("1", "2"), ("3",)]),
        ("a.csv", ["[1, 2]", "red"], [("[1, 2]",), ("red",)]),
        ("a.csv", ["['a', 'b']", "red"], [("a", "b"), ("red",)]),
        ("a.parquet", ["['a', 'b']", "[3]"], [("a", "b"), ("3",)]),
        ("a.jsonl", ["[1, 2]", "['a', 'b']", "['a"], [("[1, 2]",), ("['a', 'b']",), ("['a",)]),
    ],
)
def test_brackets_are_a_list_only_in_a_tables_column_of_lists(name, cells, expected, tmp_path):
    as_file = {"a.csv": as_table, "a.parquet": as_parquet, "a.jsonl": as_lines}[name]
    source = read(tmp_path, as_file(asked(*({"answer": cell} for cell in cells))), name)
    assert [question.answers for question in records(source)] == expected


@pytest.mark.parametrize(("given", "metric"), [([9, 9], "vqa"), ([10, 10, 7], "vqa"), ([1, 2, 10], "exact")])
def test_the_metric_is_that_of_most_questions(given, metric, tmp_path):
    rows = asked(*({"answers": ["no"] * count + [""] * (10 - count)} for count in given))
    assert read(tmp_path, as_lines(rows), "a.jsonl").metric == metric


def test_blank_rows_are_skipped_and_named(tmp_path):
    content = "image,question,answer,split\n1,Why?,no,test\n2,Why?,,test\n3,\u200b,no,test"
    source = read(tmp_path, content, skip_blank=True)
    assert [question.image for question in records(source)] == ["1"]
    assert source.left_out == {"rows without words or an answer": ["table.csv, line 4", "table.csv, line 3"]}


COLORS = ["red", "green", "blue"]
NUMBERED = {f"answer{number}": color for number, color in enumerate(COLORS, start=1)}


@pytest.mark.parametrize(
    ("choices", "column", "labels"),
    [
        (NUMBERED, "label", ["red", "Blue"]),
        (NUMBERED, "answer", ["red", "blue"]),
        (NUMBERED, "correct", ["1", "3"]),
        (NUMBERED, "correct_answer", ["answer1", "answer3"]),
        ({"C": "blue", "A": "red", "D": "", "B": "green"}, "answer", ["A", "C"]),
        (dict(zip(["option_a", "option_b", "option_c"], COLORS, strict=True)), "label", ["(a)", "(c)"]),
        ({"choices": COLORS}, "correct_choice_idx", [0, 2]),
        ({"options": str(COLORS)}, "answer", ["0", "2"]),
        ({"options": ["A. red", "B. green", "C. blue"]}, "answer", ["A. red", "C. blue"]),
        ({"options": dict(zip("ABC", COLORS, strict=True))}, "answer", ["A", "C"]),
        ({"answers": COLORS}, "label", [0, 2]),
    ],
)
def test_a_label_gives_the_right_choice(choices, column, labels, tmp_path):
    rows = asked(*(choices | {column: label} for label in labels))
    for name, content in {"a.jsonl": as_lines(rows), "a.csv": as_table(rows)}.items():
        found = [(q.answer, q.answers, list(q.choices)) for q in records(read(tmp_path, content, name))]
        assert found == [("red", ("red",), COLORS), ("blue", ("blue",), COLORS)]


def test_wrong_choices_are_joined_by_the_answer(tmp_path):
    rows = asked({"multiple_choices": ["red", "green"], "answer": "blue"})
    assert records(read(tmp_path, as_lines(rows), "a.jsonl"))[0].choices == ("blue", "green", "red")


def test_people_who_agree_are_no_choices(tmp_path):
    (question,) = records(read(tmp_path, as_table(asked(NUMBERED | {"answer2": "red", "label": "colour"}))))
    assert (question.answers, question.choices) == (("red", "red", "blue"), ())


@pytest.mark.parametrize(
    ("cells", "message", "options", "answer"),
    [
        ([NUMBERED | {"label": 1}], "--labels from0 or --labels from1", {"labels": "from1"}, "red"),
        ([{"choices": ["2", "1"], "answer": "1"}], "--labels text or", {"labels": "from1"}, "2"),
        (
            [{"choices": COLORS, "answer": a} for a in ("red", "pink")],
            "line 2: 'pink' is none",
            {"columns": {"choices": ""}},
            "red",
        ),
        ([NUMBERED | {"label": "colour"}], "'colour' is none of", {"columns": {"choices": ""}}, "blue"),
        ([{"choices": "red|blue", "answer": "red"}], "--separator", {"separator": "|"}, "red"),
        ([{"choices": COLORS, "answers": COLORS}], "every choice is right", {"columns": {"choices": ""}}, "blue"),
        (
            [{"answers": COLORS, "answer": "green"}],
            "--column choices=answers",
            {"columns": {"choices": "answers"}},
            "green",
        ),
        ([{"answers": ["no"] * n} for n in (10, 10, 1)], "line 3: most questions have ten", {"metric": "vqa"}, "no"),
    ],
)
def test_a_doubt_is_refused_with_the_option_that_settles_it(cells, message, options, answer, tmp_path):
    content = as_lines(asked(*cells))
    with pytest.raises(UserError, match=re.escape(message)):
        read(tmp_path, content, "a.jsonl")
    assert records(read(tmp_path, content, "a.jsonl", **options))[0].answer == answer


def test_choices_are_stored_and_a_test_split_without_labels_has_no_right_ones(tmp_path):
    files = {"val.csv": as_table(asked(NUMBERED | {"label": "blue"})), "test.csv": as_table(asked(NUMBERED))}
    dataset = prepare("table", write(tmp_path, files), tmp_path / "data")
    stored = [dataset.split(split).select(["answers", "choices"]).to_pylist() for split in ("val", "test")]
    assert stored == [[{"answers": ["blue"], "choices": COLORS}], [{"answers": [], "choices": COLORS}]]
    assert dataset.has_choices
