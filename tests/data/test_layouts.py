"""One table in every layout, and what is particular to each."""

import datetime
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mutan_jax import UserError
from mutan_jax.storage.reading import read_text
from tests.data.code_pages import LANGUAGES
from tests.data.tables import as_csv, as_lines, as_parquet, as_workbook, read, read_source, records, write

HEADER = ["image", "question", "answer", "split"]


def conversation(record):
    turns = [("human", f"<image>\n{record['question']}"), ("gpt", record["answer"])]
    said = [{"from": speaker, "value": text} for speaker, text in turns]
    return {"id": "x", "image": record["image"], "split": record["split"], "conversations": said}


def every_layout(rows):
    """Yields the files of each, and its options."""
    objects = [dict(zip(HEADER, row, strict=True)) for row in rows]
    splits = {split: [row[:3] for row in rows if row[3] == split] for *_, split in rows}
    by_split = {split: [dict(zip(HEADER, row, strict=False)) for row in own] for split, own in splits.items()}
    by_position = {"columns": {role: place for place, role in enumerate(HEADER, start=1)}}
    yield {"a.csv": as_csv([HEADER, *rows])}, {}
    yield {"a.tsv": as_csv([HEADER, *rows], delimiter="\t")}, {}
    yield {"a.csv": as_csv(rows)}, by_position
    yield {"a.tsv": as_csv([["Photos of 2026"], *rows], delimiter="\t")}, by_position
    yield {"a.csv": as_csv([["Foto", "Frage", "Antwort", "Teil"], *rows], delimiter=";")}, by_position
    yield {"a.xlsx": as_workbook(Data=[["My photos"], [], HEADER, *rows], Notes=[["To do"]])}, {}
    yield {"a.xlsx": as_workbook(Data=rows)}, by_position
    yield {"a.xlsx": as_workbook(**{split: [HEADER[:3], *own] for split, own in splits.items()})}, {}
    yield {"a.parquet": as_parquet(objects)}, {}
    yield {"a.jsonl": as_lines(objects)}, {}
    yield {"a.json": as_lines(objects)}, {}
    yield {"a.json": json.dumps(objects)}, {}
    yield {"a.json": json.dumps(rows)}, by_position
    yield {"a.json": json.dumps(dict(enumerate(objects)))}, {}
    yield {"a.json": json.dumps({"info": {"year": 1}, "licenses": [{"id": 1}], "data": objects})}, {}
    yield {"a.json": json.dumps(by_split)}, {}
    yield {"a.json": json.dumps({name: dict(enumerate(each[name] for each in objects)) for name in HEADER})}, {}
    yield {"a.json": json.dumps(list(map(conversation, objects)))}, {}
    yield {"a.parquet": as_parquet(list(map(conversation, objects)))}, {}
    yield {f"{split}/metadata.jsonl": as_lines(own) for split, own in by_split.items()}, {}
    yield {f"data/{split}-00000-of-00001.parquet": as_parquet(own) for split, own in by_split.items()}, {}


TEXT = st.text("aé猫ж07 ,;|'\"\n\\", max_size=12).map(lambda text: f"{text}z".strip())
ANSWERS = TEXT | st.sampled_from(["007", "None", "1.0", "true", "[1991, 1998]"])


@settings(max_examples=15)
@given(st.lists(st.tuples(TEXT, ANSWERS, st.sampled_from(["train", "val", "test"])), max_size=8))
def test_every_layout_gives_the_same_data_set(tmp_path_factory, drawn):
    drawn = [("Why?", "no", "train"), *drawn, ("How?", "so", "test")]
    rows = [[f"{number}.jpg", *cells] for number, cells in enumerate(drawn)]
    for files, options in every_layout(rows):
        source = read_source(write(tmp_path_factory.mktemp("layout"), files), **options)
        found = [[q.image, q.question, *q.answers, split] for split, own in source.splits.items() for q in own]
        assert (sorted(found), source.metric) == (sorted(rows), "exact"), files


def test_a_sheets_cells_read_as_they_are_shown(tmp_path):
    rows = [HEADER[:3], [42, "How many?", 3], [None, "How much?", 0.1 + 0.2], [7, "When?", datetime.date(2020, 3, 4)]]
    source = read(tmp_path, as_workbook(["A2:A3"], Sheet1=rows), "a.xlsx")
    assert [(q.image, q.answer) for q in records(source)] == [("42", "3"), ("42", "0.3"), ("7", "2020-03-04")]
    with pytest.raises(UserError, match=r"a\.xlsx, sheet Sheet1, row 5: a formula gives the error #N/A"):
        read(tmp_path, as_workbook(Sheet1=[*rows, [8, "Why?", "#N/A"]]), "a.xlsx")


def test_a_sheet_past_the_limit_is_refused(tmp_path):
    content = as_workbook(Sheet1=[["image", "caption"], *[[]] * 2000, {"XFD": "a stray note"}])
    with pytest.raises(UserError, match="spans 32,800,768 cells, and the limit is 20,000,000"):
        read(tmp_path, content, "a.xlsx")


def test_of_two_tables_in_a_file_the_user_chooses(tmp_path, said):
    sheets = {name: [["image", "caption"], ["1.jpg", name]] for name in ("old", "new")}
    keys = {name: [{"image": "1.jpg", "caption": name}] for name in sheets}
    for name, content in {"a.xlsx": as_workbook(**sheets), "a.json": json.dumps(keys)}.items():
        with pytest.raises(UserError, match=r"holds the tables old, new.*--part"):
            read(tmp_path, content, name)
        assert records(read(tmp_path, content, name, part="new")) == [(0, "1.jpg", "new")]
    read(tmp_path, as_workbook(Notes=[["To do"]], new=sheets["new"]), "a.xlsx")
    assert "a.xlsx: Notes" in said()


@pytest.mark.parametrize(
    "content",
    [
        {"b.jpg": ["A dog", "A pup"]},
        {"b.jpg": {"captions": ["A dog", "A pup"]}},
        {"image": "b.jpg", "captions": ["A dog", "A pup"]},
        {"image": ["b.jpg", "b.jpg"], "caption": ["A dog", "A pup"]},
        {
            "images": [{"id": 1, "file_name": "b.jpg"}],
            "annotations": [{"image_id": 1, "caption": "A dog"}, {"image_id": 1, "caption": "A pup"}],
        },
    ],
)
def test_captions_in_json_find_their_photo(content, tmp_path):
    found = records(read(tmp_path, json.dumps(content, indent=1), "a.json"))
    assert [record[1:] for record in found] == [("b.jpg", "A dog"), ("b.jpg", "A pup")]


def messages(*turns):
    return [{"role": role, "content": [{"type": "image"}, {"type": "text", "text": text}]} for role, text in turns]


@pytest.mark.parametrize(
    "nested",
    [
        messages(("system", "Be brief"), ("user", "Why?"), ("assistant", "no"), ("user", "How?"), ("assistant", "so")),
        [{"question": "Why?", "answer": "no"}, {"question": "How?", "answer": "so"}],
    ],
)
def test_each_question_of_a_row_is_an_example(nested, tmp_path):
    source = read(tmp_path, as_lines([{"images": ["a.jpg"], "qa": nested}]), "a.jsonl")
    assert [question[:4] for question in records(source)] == [(0, "a.jpg", "Why?", "no"), (1, "a.jpg", "How?", "so")]


def test_a_conversation_without_a_photo_is_refused_or_named(tmp_path):
    asked = conversation(dict(zip(HEADER, ["a.jpg", "Why?", "no", "val"], strict=True)))
    content = json.dumps([asked, {key: value for key, value in asked.items() if key != "image"}])
    with pytest.raises(UserError, match=r"entry 2: it names no image.*--skip-missing"):
        read(tmp_path, content, "a.json")
    left_out = read(tmp_path, content, "a.json", skip_missing=True).left_out
    assert left_out == {"images with text but no photo": ["a.json, entry 2"]}


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.json", '{"1": {"image": "a", "caption": "A"}, "1": {"image": "b", "caption": "B"}}', {}, "'1' twice"),
        ("a.json", '[{"images": ["a", "b"], "caption": "A"}]', {}, "entry 1: it has 2 images"),
        ("a.json", '{"image": ["a", "b"], "caption": ["A"]}', {}, "not all of one length"),
        ("a.csv", "image,text\n1,Why?\n2,How?", {}, "--column question=NAME or --column caption=NAME"),
        ("a.tsv", "a.jpg\tA dog\nb.jpg\tA cat", {}, "--column image=1 --column caption=2"),
        ("a.tsv", "a.jpg\tA dog\nb.jpg\tA cat", {"columns": {"image": 0, "caption": 1}}, "Positions count from 1"),
        ("a.tsv", "A dog\ta.jpg\nA cat\tb.jpg", {"columns": {"image": 1, "caption": 2}}, "holds names of photos"),
    ],
)
def test_a_doubt_is_refused(name, content, options, message, tmp_path):
    with pytest.raises(UserError, match=re.escape(message)):
        read(tmp_path, content, name, **options)


def test_what_is_not_used_is_named(tmp_path, said):
    files = {"train.csv": "My photos\nimage,caption,mood\n1,A,glad", "val.pkl": "", "classes.csv": "id,name\n1,dog"}
    read_source(write(tmp_path, files))
    assert "val.pkl, classes.csv" in said()
    assert "Columns not used: 'mood'" in said()
    assert "train.csv: 'My photos'" in said()


@pytest.mark.parametrize("language", LANGUAGES)
def test_the_code_pages_of_spreadsheets_are_told_apart(language, tmp_path):
    pages, captions = LANGUAGES[language]
    text = as_csv([["image", "caption"], *([f"{n}.jpg", each] for n, each in enumerate(captions.split("|") * 10))])
    for page in pages.split():
        assert read_text(write(tmp_path, {"a.csv": text.encode(page)}) / "a.csv") == text, page
