"""Reading captions in each published layout."""

import json

import pytest

from mutan_jax import UserError
from mutan_jax.data.dataset import Dataset
from mutan_jax.data.sources import coco, karpathy
from mutan_jax.data.sources import flickr as flickr_format
from mutan_jax.data.splits import arranged
from tests import toy

LAYOUTS = toy.SHARED / "data/layouts"
CAPTIONS = [(0, "1.jpg", 'A dog , "Rex" , runs .'), (1, "1.jpg", "A café | bar"), (0, "2.jpg", "None")]
TOKENS = '1.jpg#0\tA dog , "Rex" , runs .\n1.jpg#1\tA café | bar\n2.jpg#0\tNone\n'
TABLE = 'image,caption\n1.jpg,"A dog , ""Rex"" , runs ."\n1.jpg,A café | bar\n2.jpg,None\n'


def images_of(source):
    return {split: list(dict.fromkeys(c.image for c in captions)) for split, captions in source.splits.items()}


@pytest.mark.parametrize(
    "content",
    [
        TOKENS.encode(),
        TOKENS.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        TOKENS.strip().encode("utf-16"),
        TOKENS.encode("cp1252"),
        TABLE.encode(),
        TABLE.replace("jpg,", "jpg;").replace("image,caption", " Image ; Caption ").encode() + b";\n",
        'image,caption\n1.jpg,A dog , "Rex" , runs .\n1.jpg,A café | bar\n2.jpg,None'.encode(),
        TABLE.replace("image,caption", "image_name,comment_number,comment").replace("jpg,", "jpg,7,").encode(),
        (
            "image_name| comment_number| comment\n"
            + TOKENS.replace("#", "| ").replace("\t", "| ", 2).replace("\t", "  ")
        ).encode(),
    ],
)
def test_each_layout_of_flickr_gives_the_same_captions(content, tmp_path):
    (tmp_path / "file").write_bytes(content)
    assert flickr_format.read_captions(tmp_path / "file") == CAPTIONS


def test_utf8_is_not_taken_for_another_encoding_where_its_letters_are_rare(tmp_path):
    text = "唬哆官肯" * 20
    (tmp_path / "file").write_text(
        "1.jpg#0\tTwo men in green shirts stand in a yard .\n" * 9 + f"2.jpg#0\t{text}", "utf-8"
    )
    assert flickr_format.read_captions(tmp_path / "file")[-1].caption == text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TOKENS + "\n3.jpg A cat\n", "line 5: expected NAME.jpg#0"),
        (TABLE + "3.jpg A cat\n", "line 5: expected 2 cells"),
        (TABLE + '3.jpg,"A cat\n4.jpg,A hat\n', "line 5: unexpected end"),
        ("Foto,text\n1.jpg,A cat\n", "expected a header with image and caption"),
        ("\n", "holds no captions"),
    ],
)
def test_a_broken_file_is_named_with_its_line(content, message, tmp_path):
    (tmp_path / "captions.txt").write_text(content)
    with pytest.raises(UserError, match=rf"captions\.txt.*{message}"):
        flickr_format.read(tmp_path)


def test_all_that_is_left_out_is_named_and_counted_and_no_test_photo_is_trained_on(flickr, copy_of, mutan, tmp_path):
    source = copy_of(flickr)
    photos = source / "Flicker8k_Dataset"
    (photos / "train_0_red.jpg").rename(photos / "bare.JPG")
    (photos / "._bare.JPG").touch()
    (photos / "spare.jpg").touch()
    with (source / "Flickr8k.token.txt").open("a") as file:
        file.write("spare.jpg#0\tIn no list\ngone.jpg.1#0\tNo photo\ntrain_0_blue.jpg#7\t.\n")
    with (source / "Flickr_8k.trainImages.txt").open("a") as file:
        file.write("test_0_blue.jpg\n")
    printed = mutan("prepare", "flickr", source, "--out", tmp_path / "data").err
    assert [line for line in printed.splitlines() if line.startswith("Left out")] == [
        "Left out images with captions but no photo (2): gone.jpg.1, train_0_red.jpg",
        "Left out photos without captions (1): bare.JPG",
        "Left out images in no split (1): spare.jpg",
        "Left out captions without words (1): train_0_blue.jpg#7",
        "Left out images in two splits, from the earlier of train, val and test (1): test_0_blue.jpg",
    ]
    dataset = Dataset(tmp_path / "data")
    assert (dataset.counts, dataset.photos) == ({"train": 47, "val": 12, "test": 12}, photos)
    assert all(name.startswith("train") for name in dataset.split("train")["image"].to_pylist())
    assert json.loads((tmp_path / "data/dataset.json").read_text())["left_out"]["images in no split"] == ["spare.jpg"]


def test_without_lists_or_photos_the_images_are_split_whatever_the_order_of_the_file(tmp_path):
    lines = [f"{image}.jpg#{n}\tA cat" for image in range(40) for n in range(2)]
    splits = []
    for name, ordered in {"a.token": lines, "b.token": lines[::-1]}.items():
        (tmp_path / name).write_text("\n".join(ordered))
        splits.append(
            {split: set(names) for split, names in images_of(arranged(flickr_format.read(tmp_path / name))).items()}
        )
    assert splits[0] == splits[1]
    assert [len(names) for names in splits[0].values()] == [30, 5, 5]
    assert len(set.union(*splits[0].values())) == 40


def test_flickr30k_lists_give_bare_ids(tmp_path):
    (tmp_path / "results_20130124.token").write_text(TOKENS)
    (tmp_path / "train.txt").write_text("2\n")
    (tmp_path / "test.txt").write_text("1\n")
    assert images_of(flickr_format.read(tmp_path)) == {"train": ["2.jpg"], "test": ["1.jpg"]}


def write_coco(folder, name, images, captioned):
    content = {
        "images": [{"id": image, "file_name": f"{image}.jpg"} for image in images],
        "annotations": [{"id": 10 * image, "image_id": image, "caption": "A cat.\n"} for image in captioned],
    }
    (folder / "annotations").mkdir(exist_ok=True)
    (folder / f"annotations/captions_{name}.json").write_text(json.dumps(content))


def test_coco_knows_an_image_by_its_id(tmp_path):
    write_coco(tmp_path, "train2017", [3, 1, 2, 5], [1, 3, 5, 8])
    write_coco(tmp_path, "val2017", [5], [5])
    source = arranged(coco.read(tmp_path, coco.find_version(tmp_path)))
    assert source.splits == {
        "train": [(30, "train2017/3.jpg", "A cat."), (10, "train2017/1.jpg", "A cat.")],
        "val": [(50, "val2017/5.jpg", "A cat.")],
    }
    assert list(source.left_out.values()) == [["train2017/2.jpg"], ["image_id 8"], ["val2017/5.jpg"]]
    write_coco(tmp_path, "val2014", [], [])
    with pytest.raises(UserError, match="coco/2014 or coco/2017"):
        coco.find_version(tmp_path)


def test_karpathy_trains_on_restval_and_keeps_the_order_of_its_images(mutan, tmp_path):
    def record(name, split, count):
        sentences = [{"raw": f"Cat {n}", "sentid": n} for n in range(count)]
        return {"filepath": "val2014", "filename": name, "split": split, "sentences": sentences}

    images = [record("z", "test", 6), record("b", "restval", 1), record("a", "test", 1), record("c", "val", 2)]
    file = tmp_path / "dataset_coco.json"
    file.write_text(json.dumps({"images": [*images, record("d", "train", 5)]}))
    mutan("prepare", "karpathy", file, "--out", tmp_path / "data")
    dataset = Dataset(tmp_path / "data")
    assert dataset.counts == {"train": 6, "val": 2, "test": 7}
    assert dataset.images() == [f"val2014/{name}" for name in "bdcza"]
    file.write_text(json.dumps({"images": [{"filename": "a"}]}))
    with pytest.raises(UserError, match="the field 'split' is missing"):
        karpathy.read(tmp_path)


@toy.needs_shared
def test_the_published_files_are_read_whole():
    source = flickr_format.read(toy.SHARED / "data/flickr8k")
    assert [len(captions) for captions in source.splits.values()] == [30_000, 5_000, 5_000]
    assert [len(names) for names in source.left_out.values()] == [1, 91]
    tokens, kaggle = map(
        flickr_format.read_captions, [toy.SHARED / "data/flickr8k/Flickr8k.token.txt", LAYOUTS / "kaggle_captions.txt"]
    )
    assert kaggle == tokens[: len(kaggle)]
    assert flickr_format.read_captions(LAYOUTS / "results.csv") == flickr_format.read_captions(
        LAYOUTS / "results_20130124.token"
    )
    assert [len(captions) for captions in coco.read(toy.SHARED / "data/coco_mini", "2017").splits.values()] == [
        400,
        395,
    ]
    assert len(karpathy.read(LAYOUTS / "dataset_coco.json").splits["train"]) == 5
