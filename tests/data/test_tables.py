"""Tables as people save them, and as they break."""

import csv
import io
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mutan_jax import UserError, inspect, prepare
from mutan_jax.data.dataset import Dataset
from mutan_jax.data.sources import table
from mutan_jax.data.sources.options import Options
from mutan_jax.data.splits import arranged
from mutan_jax.text.readers import WordReader
from mutan_jax.text.tokenizer import has_words
from mutan_jax.text.vocabulary import Vocabulary, common_words
from tests import toy
from tests.data.tables import as_csv, as_lines, as_parquet, read, records

HEADER = ["image", "question", "answer", "split"]
WORDS = ["None", "NA", "null", "0", "007", "true"]
ROWS = [
    *([f"{n}.jpg", f"What is written on sign {n}?", word, "train"] for n, word in enumerate(WORDS)),
    ["a b.JPG", 'Is the café open, or "closed"; which?', "fermé", "val"],
    ["7.jpg", "What's the señora's entrée?", "crème brûlée", "test"],
]
TABLE = [HEADER, *ROWS]


def png(color):
    content = io.BytesIO()
    Image.new("RGB", (8, 8), color).save(content, "PNG")
    return content.getvalue()


CLEAN, OBJECTS = as_csv(TABLE), [dict(zip(HEADER, row, strict=True)) for row in ROWS]
SAVED = {
    "clean.csv": CLEAN,
    "mark and CRLF.csv": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old Mac.csv": CLEAN.replace("\n", "\r"),
    "no final newline.csv": CLEAN.strip(),
    "blank rows.csv": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "semicolons.csv": as_csv(TABLE, delimiter=";"),
    "all quoted.csv": as_csv(TABLE, quoting=csv.QUOTE_ALL),
    "tabs.tsv": as_csv(TABLE, delimiter="\t"),
    "Unicode text.txt": as_csv(TABLE, delimiter="\t").encode("utf-16"),
    "Windows.csv": CLEAN.encode("cp1252"),
    "spaced header.csv": as_csv([[" Image ", "QUESTION ", " Answer", "Split"], *ROWS]),
    "usual names.csv": as_csv([["File Name", "question_text", "label", "subset"], *ROWS]),
    "title.csv": "sep=;\nMy photos, 2026;;;\n\n" + as_csv(TABLE, delimiter=";"),
    "empty columns.csv": CLEAN.replace("\n", ",,\n"),
    "index column.csv": as_csv([["", *HEADER], *([9, *row] for row in ROWS)]),
    "joined.csv": b"".join(as_csv([HEADER, *rows]).encode("utf-8-sig") for rows in (ROWS[:2], ROWS[2:])),
    "odd headers.csv": as_csv([[*HEADER, "price, EUR"], *([*row, ""] for row in ROWS)], delimiter=";"),
    "wrapped header.csv": as_csv([[*HEADER, "notes\n(optional)"], *([*row, ""] for row in ROWS)]),
    "trailing commas.csv": CLEAN.replace("train\n", "train,\n"),
    "lines.jsonl": ("\n" + as_lines(OBJECTS)).encode("utf-8-sig"),
    "typed.jsonl": as_lines(OBJECTS).replace('"0"', "0").replace('"true"', "true"),
    "list.json": json.dumps(OBJECTS, indent=1),
    "table.parquet": as_parquet(OBJECTS),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(name, tmp_path):
    source = read(tmp_path, SAVED[name], name)
    found = [[q.image, q.question, q.answer, split] for split in source.splits for q in source.splits[split]]
    assert found == ROWS
    assert [question.question_id for question in records(source)] == list(range(8))


CELLS = st.text(st.characters(exclude_categories=["Cc", "Cs"]) | st.sampled_from(',;"\t\n|'), max_size=20).map(
    str.strip
)


@given(
    st.lists(CELLS.filter(has_words), min_size=1, max_size=6),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.permutations(range(4)),
)
def test_any_text_survives_any_dialect(tmp_path_factory, texts, delimiter, end, encoding, order):
    rows = [HEADER, *(["1.jpg", text, "yes", "train"] for text in texts)]
    content = as_csv([[row[n] for n in order] for row in rows], delimiter=delimiter, lineterminator=end)
    assert [q.question for q in records(read(tmp_path_factory.mktemp("dialect"), content.encode(encoding)))] == texts


@given(
    st.lists(st.tuples(st.integers(0, 30), st.sampled_from(["{}", "{:06}", "{}.0", "{}.jpg", "./{}.JPG"])), min_size=3)
)
def test_no_photo_is_in_two_splits_however_it_is_spelt(tmp_path_factory, images):
    images += [(n, "{}") for n in (40, 41, 42)]
    rows = [["photo", "caption"], *([form.format(n), f"number {n}"] for n, form in images)]
    splits = arranged(read(tmp_path_factory.mktemp("table"), as_csv(rows))).splits
    shown = [{record.caption for record in split} for split in splits.values()]
    assert list(splits) == ["train", "val", "test"]
    assert sum(map(len, shown)) == len(set.union(*shown)) == len({n for n, _ in images})
    assert sum(map(len, splits.values())) == len(images)


@pytest.mark.parametrize(
    "name", ["42", '"42"', "000042", "42.0", "pics\\000000000042.jpg", "C:\\me\\pics\\000000000042.JPG"]
)
def test_an_id_finds_its_photo(name, tmp_path):
    (tmp_path / "pics").mkdir()
    (tmp_path / "pics/000000000042.jpg").touch()
    source = read(tmp_path, f"question_id,image_id,question,answer,split\n000042,{name},Why?,no,train")
    assert (records(source)[0].question_id, source.photos / records(source)[0].image) == (
        42,
        tmp_path / "pics/000000000042.jpg",
    )


def test_a_name_keeps_its_zeros_and_its_folders(tmp_path):
    (tmp_path / "cats").mkdir()
    for name in ("7.jpg", "007.jpg"):
        (tmp_path / "cats" / name).touch()
    source = read(tmp_path, "image,caption,split\ncats/7,A,val\n007,B,val")
    assert [record.image for record in records(source)] == ["cats/7.jpg", "cats/007.jpg"]


def test_without_photos_each_has_one_spelling(tmp_path):
    source = read(tmp_path, "image,caption,split\n./a.jpg,A,val\na.JPG,B,test\n042,C,test\n42.jpg,D,test\n07,E,test")
    assert [record.image for record in records(source)] == ["a.jpg", "a.jpg", "42.jpg", "42.jpg", "7"]


def test_what_file_names_share_is_not_their_split(tmp_path):
    (tmp_path / "train_test_split_train.csv").write_text("image,caption\n1,A")
    (tmp_path / "train_test_split_test.json").write_text('[{"image": 2, "caption": "B"}]')
    assert table.read(tmp_path, tmp_path, Options()).splits == {"test": [(0, "2", "B")], "train": [(1, "1", "A")]}


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.csv", "image,split,question,answer 1,answer 2,answer 3,answer 4\n1,val,Why?,b,007,007,", {}),
        ("a.csv", 'image,split,question,answers\n1,val,Why?,"[""b"", ""007"", ""007""]"', {}),
        ("a.csv", "image,split,question,answers\n1,val,Why?,\"['b', '007', '007']\"", {}),
        ("a.csv", "image,split,question,answers\n1,val,Why?,['b' '007' '007']", {}),
        ("a.csv", "image,split,question,answers\n1,val,Why?,\"[np.str_('b'), '007', '007']\"", {}),
        ("a.csv", "image,split,question,answers\n1,val,Why?,b | 007|007", {"separator": "|"}),
        (
            "a.csv",
            "Foto,split,Frage,A,B,C\n1,val,Why?,b,007,007",
            {"columns": {"image": "foto", "question": "Frage", "answer": list("ABC")}},
        ),
        ("a.jsonl", '{"image":1,"split":"dev","question":"Why?","answers":["b",{"answer":"007"},"007",null]}', {}),
        (
            "a.parquet",
            as_parquet([{"image": 1, "split": "val", "question": "Why?", "answers": ["b", "007", "007"]}]),
            {},
        ),
    ],
)
def test_several_answers_come_in_several_forms(name, content, options, tmp_path):
    source = read(tmp_path, content, name, **options)
    assert source.splits["val"][0][1:5] == ("1", "Why?", "007", ("b", "007", "007"))
    assert source.metric == "exact"


def test_ten_answers_are_scored_as_in_vqa(tmp_path):
    record = {"image": 1, "split": "val", "question": "Why?", "answers": ["no"] * 10}
    assert read(tmp_path, as_lines([record]), "a.jsonl").metric == "vqa"


TOP = "image,question,answer\n1.jpg,Why?,no\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", TOP + "\n2.jpg,Why? no\n", r", line 4: expected 3 cells.*',' seems to be missing"),
        ("a.csv", TOP + "2.jpg,Why, then?,no\n", r", line 3: expected 3 cells.*needs quotes"),
        ("a.csv", "image,captions,,\n1.jpg,A dog,A pup,", ", line 2: expected 2 cells.*each column a name"),
        ("a.csv", "image,question,answer,notes\n1.jpg,Red, or blue?,red,", ", line 2: expected 4 cells"),
        ("a.csv", "image,caption1,caption2\n1.jpg,A dog, running,A pup", ", line 2: expected 3 cells"),
        ("a.csv", 'image,caption\n1.jpg,"A dog\n2.jpg,A TV of 32"', ", line 2: a quote is left open"),
        ("a.csv", 'image,caption\n1,"A dog\n2,A TV of 32"', ", line 2: a quote is left open"),
        ("a.csv", 'caption,image\n"A dog,1.jpg\nA TV of 32",2.jpg', ", line 2: a quote is left open"),
        ("a.csv", "image,question,answer,question2,answer2\n1,A?,a,B?,b", " has .*More than one may hold the question"),
        ("a.csv", "image,question,answers\n1,Why?,\"['red', 'bl\"", ", line 2: the list .* is damaged or cut short"),
        ("a.csv", TOP + '2.jpg,Why?,"no\n3.jpg,Why?,no\n', ", line 3: unexpected end"),
        ("a.csv", TOP + '2.jpg,"Why,\nthen?",no\n3.jpg, ? ,no', ", line 5: the question has no words"),
        ("a.csv", TOP + "2.jpg,Why?,\n", ", line 3: the question has no answer"),
        ("a.csv", TOP + ",Why?,no\n", ", line 3: it names no image"),
        ("a.csv", TOP + f"2.jpg,{'why ' * 3000},no", ", line 3: a cell has 11,999 characters, and the limit is 10,000"),
        ("a.csv", TOP + f"2.jpg,{'why ' * 300_000},no", ", line 3: field larger than"),
        ("a.csv", "image,question,answer\n", " holds no questions"),
        ("a.csv", "", " holds no questions"),
        (
            "a.csv",
            "qid,image,question,answer\n42,1,Why?,no\n042,2,Why?,no",
            ", line 3: the id 042 is also that of line 2",
        ),
        ("a.csv", "image,caption,split\n1,A dog,later", ", line 2: the split is 'later'"),
        ("a.csv", "image,question,answers\n1,Why?,red;blue", ", line 2: 'red;blue' may be several.*--separator ';'"),
        ("a.csv", "Foto,question,answer\n1,Why?,no", " has the columns 'Foto', .*--column image=NAME"),
        ("a.csv", "photo,picture,caption\n1,2,A dog", " has .*More than one may hold the image.*--column image=NAME"),
        (
            "a.csv",
            "image,question,answer,caption\n1,Why?,no,A dog",
            " has .*--column question=NAME or --column caption",
        ),
        ("a.csv", "image,question,Antwort\n1,Why?,no", ", line 2: .*--column answer=NAME"),
        ("a.jsonl", as_lines(OBJECTS)[:-9], ", line 8 is not valid JSON, or is cut short"),
        ("a.jsonl", as_lines([OBJECTS[0] | {"answer": None}]), ", line 1: the question has no answer"),
        ("a.parquet", as_parquet(OBJECTS)[:-9], " is no Parquet file, or is cut short"),
        ("a.xlsx", b"PK", " is no workbook"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_fault_names_the_file_the_line_and_the_way_out(name, content, message, tmp_path):
    with pytest.raises(UserError, match=re.escape(name) + message):
        read(tmp_path, content, name)


def test_options_settle_what_is_ambiguous(tmp_path):
    content = "image:question:answer:caption:split\n1:Why?:no:Žluťoučký:train".encode("cp1250")
    source = read(tmp_path, content, columns={"caption": "caption"}, delimiter=":", encoding="cp1250")
    assert records(source) == [(0, "1", "Žluťoučký")]


def test_a_photo_that_is_missing_or_may_be_two_is_named(tmp_path):
    for name in ("a/1.jpg", "a/2.jpg", "b/2.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    content = "image,caption,split\n1.jpg,A dog,train\n3.jpg,A cat,train\n"
    with pytest.raises(UserError, match=r"line 3: .* has no photo 3\.jpg.*--skip-missing"):
        read(tmp_path, content)
    assert read(tmp_path, content, skip_missing=True).left_out == {"images with text but no photo": ["3.jpg"]}
    with pytest.raises(UserError, match=r"No row of the val split of .*table\.csv has its photo"):
        read(tmp_path, content.replace("cat,train", "cat,val"), skip_missing=True)
    with pytest.raises(UserError, match=r"both a/2\.jpg and b/2\.jpg.*--images"):
        read(tmp_path, content.replace("3", "2"))


def test_photos_in_cells_are_kept_once_and_inside_the_data_set(tmp_path):
    paths = ["../../escape.png", str(tmp_path / "absolute.png"), "..", "other/escape.png", "copy.png"]
    rows = [
        {"image": {"bytes": png(color), "path": path}, "caption": color}
        for path, color in zip(paths, ["red", "green", "blue", "white", "red"], strict=True)
    ]
    (tmp_path / "a.parquet").write_bytes(as_parquet(rows))
    prepare("table", tmp_path / "a.parquet", tmp_path / "first")
    dataset = Dataset((tmp_path / "first").rename(tmp_path / "moved"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.parquet", "moved"]
    assert len(dataset.images()) == 4
    for row in (row for split in dataset.counts for row in dataset.split(split).to_pylist()):
        assert (dataset.photos / row["image"]).read_bytes() == png(row["caption"])
    rows[0]["image"]["bytes"] = rows[-1]["image"]["bytes"] = png("black")
    (tmp_path / "a.parquet").write_bytes(as_parquet(rows))
    with pytest.raises(UserError, match=r"escape\.png is not the photo of that name"):
        prepare("table", tmp_path / "a.parquet", dataset.folder)


def test_tables_named_after_their_splits_are_one_data_set_and_shared_photos_are_said(tmp_path, mutan):
    (tmp_path / "train-00000.csv").write_text(TOP + "2.jpg,How?,so")
    (tmp_path / "validation.tsv").write_text(TOP.replace(",", "\t"))
    (tmp_path / "test.jsonl").write_text('{"image": "3.jpg", "question": "Why?"}')
    printed = mutan("prepare", "table", tmp_path, "--out", tmp_path / "data", "--column", "image=Image").err
    assert "The train and val splits share photos (1), which flatters scores: 1.jpg" in printed
    assert Dataset(tmp_path / "data").counts == {"train": 2, "val": 1, "test": 1}
    before = toy.contents(tmp_path / "data")
    (tmp_path / "test.jsonl").write_text('{"image": "3.jpg", "ques')
    mutan("prepare", "table", tmp_path, "--out", tmp_path / "data", status=2)
    assert toy.contents(tmp_path / "data") == before


def test_inspect_counts_what_a_model_would_miss(tmp_path, mutan):
    rows = ["1,a b,x,train", "2,a b c d,y,train", "3,a z,x,val", "3,b \x1b[2J,w,val", f"4,{'a ' * 30},,test"]
    (tmp_path / "a.csv").write_text("\n".join([",".join(HEADER), *rows]))
    folder = prepare("table", tmp_path / "a.csv", tmp_path / "data").folder
    splits = inspect(folder)["data"]["splits"]
    keys = "count", "images", "mean_words", "most_words", "cut_short", "unknown_words", "answer_coverage"
    assert {split: [splits[split][key] for key in keys] for split in splits} == {
        "train": [2, 2, 3, 4, 0, 0, 100],
        "val": [2, 1, 2, 2, 0, 50, 50],
        "test": [1, 1, 30, 30, 100, 0, None],
    }
    printed = mutan("inspect", folder).out
    assert "Features  none yet" in printed
    assert "a b c d  -> y" in printed
    assert "\x1b" not in printed


def test_inspect_says_where_a_runs_features_came_from(run, backbone, mutan):
    report = json.loads(mutan("inspect", run, "--json").out)
    assert (
        report["run"]["features"]["origin"]["backbone"] == report["data"]["features"]["origin"]["backbone"] == backbone
    )
    assert report["data"]["splits"]["val"]["answer_coverage"] == pytest.approx(100 * 14 / 15)
    assert "latest at step 200" in mutan("inspect", run).out


def test_other_scripts_survive_tokenising():
    sentences = ["¿Qué cafe\u0301?", "Какого цвета?", "这是红色\uff1f", "यह क्या है।"]
    vocabulary = Vocabulary(common_words(sentences, 1))
    expected = [["qué", "café"], ["какого", "цвета"], ["这", "是", "红色"], ["यह", "क्या", "है"]]
    assert [vocabulary.words_of(sentence) for sentence in sentences] == expected
    assert WordReader(vocabulary, 5).reading("红色。").unknown_words == []
    assert Vocabulary(["UNK", "红色"], splitter="characters").words_of("红色 这是") == ["红色", "这", "是"]
    with pytest.raises(UserError, match="the limit is 10,000"):
        WordReader(vocabulary, 5).reading("a " * 6000)


@toy.needs_shared
@pytest.mark.parametrize(
    ("format", "name"),
    [
        ("table", "kaggle_captions.txt"),
        ("table", "results.csv"),
        ("flickr", "results_20130124.token"),
        ("karpathy", "dataset_coco.json"),
        ("karpathy", "dataset_flickr8k.json"),
    ],
)
def test_the_published_layouts_are_prepared_with_every_caption(format, name, tmp_path):
    file = toy.SHARED / "data/layouts" / name
    if format == "karpathy":
        expected = [each["raw"] for image in json.loads(file.read_text())["images"] for each in image["sentences"]]
    else:
        expected = re.findall(r"jpg(?:,|#\d|\| \d\|?)(.*)", file.read_text())
    dataset = prepare(format, file, tmp_path)
    found = [caption for split in dataset.counts for caption in dataset.split(split)["caption"].to_pylist()]
    assert sorted(found) == sorted(caption.strip(' \t"') for caption in expected)
