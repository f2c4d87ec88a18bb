"""Answering and searching for every row of a table."""

import csv
import json

import openpyxl
import pytest

import mutan_jax
from mutan_jax.cli import main
from mutan_jax.data.sources.options import Options
from mutan_jax.data.sources.queries import read_queries
from mutan_jax.features.extract import Extractor
from tests import toy
from tests.data.tables import as_csv

QUESTIONS = ["What color is the wall?", "Is it red?"]


def rows_of(file):
    return list(csv.DictReader(file.read_text("utf-8-sig").splitlines()))


def test_a_table_gets_the_answers_of_single_calls_in_its_own_order(run, source, tmp_path, mutan, monkeypatch):
    asked = [(toy.photo(source, 100 + n % 5), QUESTIONS[n % 2]) for n in range(70)]
    rows = [[f"=n{n}", photo.name, question] for n, (photo, question) in enumerate(asked)]
    (tmp_path / "new.csv").write_text(as_csv([["Note", "Photo", "Question"], *rows, ["", asked[0][0].name, "?"]]))
    call, extracted = Extractor.__call__, []
    monkeypatch.setattr(
        Extractor, "__call__", lambda self, photos, *a: extracted.extend(photos) or call(self, photos, *a)
    )
    options = "--table", tmp_path / "new.csv", "--images", source / "val2014", "--out", tmp_path / "out.csv"
    assert "line 72: The sentence '?' has no words" in mutan("ask", run, *options).err
    assert len(extracted) == 5

    *found, blank = rows_of(tmp_path / "out.csv")
    assert list(blank.items())[2:] == [("Question", "?"), ("answer", ""), ("probability", "")]
    assert [row["Note"] for row in found] == [f"'=n{n}" for n in range(70)]
    loaded = mutan_jax.load(run)
    for row, (photo, question) in zip(found[-10:], asked[-10:], strict=True):
        single = loaded.ask(photo, question)
        assert (row["answer"], float(row["probability"])) == pytest.approx(
            next(iter(single.probabilities.items())), abs=1e-3
        )
    assert [each.answer for each in loaded.ask(asked[1][0], QUESTIONS)] == ["blue", "no"]


def test_a_users_own_column_answer_stays_and_a_workbook_runs_no_text(run, source, tmp_path):
    table = tmp_path / "new.jsonl"
    table.write_text(json.dumps({"image": str(toy.photo(source, 101)), "question": QUESTIONS[0], "answer": "=1+1"}))
    mutan_jax.ask_table(mutan_jax.load(run), table, tmp_path / "out.xlsx")
    header, row = openpyxl.load_workbook(tmp_path / "out.xlsx").active.rows
    assert [cell.value for cell in header][2:] == ["answer", "model_answer", "model_probability"]
    assert [(cell.value, cell.data_type) for cell in row[2:4]] == [("=1+1", "s"), ("blue", "s")]


def test_a_table_that_cannot_be_answered_is_refused_before_any_work(run, source, tmp_path, mutan):
    table, known = tmp_path / "new.csv", toy.photo(source, 101)
    table.write_text(as_csv([["image", "question"], [known, "Why?"], ["gone.jpg", "Why?"]]))
    assert "--skip-missing" in mutan("ask", run, "--table", table, "--out", tmp_path / "a.csv", status=2).err
    assert "is an input" in mutan("ask", run, "--table", table, "--out", table, status=2).err
    assert "End its name in" in mutan("ask", run, "--table", table, "--out", tmp_path / "a.xls", status=2).err
    assert "--table and --out" in mutan("ask", run, "--table", table, status=2).err
    assert "IMAGE and QUESTION" in mutan("ask", run, known, status=2).err


def test_a_table_of_sentences_gets_the_hits_of_single_searches(matcher_run, tmp_path, mutan):
    texts = ["A red wall", "zzz", "The wall is blue, all over"]
    (tmp_path / "new.csv").write_text(as_csv([["text"], *([text] for text in texts)]))
    error = mutan("search", matcher_run, "--table", tmp_path / "new.csv", "--out", tmp_path / "a.csv", "--top", 2).err
    assert "line 3: The model knows none" in error
    found, run = rows_of(tmp_path / "a.csv"), mutan_jax.load(matcher_run)
    assert [(row["text"], row["rank"]) for row in found] == [
        (texts[0], "1"),
        (texts[0], "2"),
        ("zzz", ""),
        (texts[2], "1"),
        (texts[2], "2"),
    ]
    assert [row["hit"] for row in found[3:]] == [hit.image for hit in run.search(texts[2], top=2).hits]
    assert [each.hits[0].image for each in run.search(texts[::2])] == [found[0]["hit"], found[3]["hit"]]


def test_a_lone_column_keeps_a_cell_of_two_lines_whole(tmp_path):
    (tmp_path / "new.csv").write_text('text\n"a red\nwall"\nblue, or green\n')
    queries = read_queries(tmp_path / "new.csv", Options(), tmp_path, needs_both=False)
    assert queries.texts == ["a red\nwall", "blue, or green"]


def test_predict_writes_the_format_of_its_files_name(run, tmp_path, mutan):
    for name in ("a.json", "a.csv"):
        mutan("predict", run, "--out", tmp_path / name)
    official = json.loads((tmp_path / "a.json").read_text())
    assert rows_of(tmp_path / "a.csv") == [each | {"question_id": str(each["question_id"])} for each in official]


@pytest.mark.parametrize(
    ("arguments", "shown"), [(["--version"], "mutan-jax 0."), (["--print-completion", "bash"], "--rerank-top")]
)
def test_the_program_gives_its_version_and_its_completions(arguments, shown, capsys):
    with pytest.raises(SystemExit):
        main(arguments)
    assert shown in capsys.readouterr().out
