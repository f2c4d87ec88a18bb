"""The names that people give to splits, and where each split's photos are."""

import pytest

from mutan_jax import UserError
from mutan_jax.data.dataset import Dataset
from mutan_jax.data.names import PHOTO_SUFFIXES
from mutan_jax.data.photo_files import find_photos
from mutan_jax.data.split_names import split_in
from tests.data.tables import counts, read, read_source, records, write


def captions(*images):
    return "image,caption\n" + "".join(f"{image},A dog\n" for image in images)


def images_by_split(source):
    return {split: [record.image for record in own] for split, own in source.splits.items()}


@pytest.mark.parametrize(
    ("split", "names"),
    [
        (
            "train",
            "train trainset TrainingData VQATrain vqa_train2014 trainImages restval trainval train-00-of-02",
        ),
        ("val", "val validate Validation valset dev_set valid eval qaVal"),
        ("test", "test testset Testing test_human testA test-std"),
        ("test-dev", "test-dev2015 testdev_balanced"),
        ("", "latest contest trains medieval values devices pretrain train_test questions"),
    ],
)
def test_a_name_says_its_split(split, names):
    assert {name: split_in(name) for name in names.split()} == dict.fromkeys(names.split(), split)


@pytest.mark.parametrize(
    ("column", "values"),
    [("data_split", "TrainSet,Validate"), ("Teil", "train,dev"), ("phase", "training,val"), ("is_val", "0,1")],
)
def test_a_column_of_splits_may_have_any_name(column, values, tmp_path):
    first, second = values.split(",")
    source = read(tmp_path, f"image,caption,{column}\n1,A,{first}\n2,B,{second}")
    assert images_by_split(source) == {"train": ["1"], "val": ["2"]}


def test_a_column_that_only_mentions_a_train_holds_no_splits(tmp_path):
    assert list(read(tmp_path, "image,caption,vehicle\n1,A,train\n2,B,train\n3,C,bus").splits) == [""]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train.csv": captions(1), "holdout.json": '[{"image": 2, "caption": "A"}]'}, r"holdout\.json.*--test"),
        ({"dev.csv": captions(1), "eval.csv": captions(2)}, r"which eval\.csv is.*--test"),
        ({"trainval.csv": captions(1), "val.csv": captions(2)}, r"which trainval\.csv is.*--train"),
        ({"train.csv": captions(1), "val.json": '[{"ima'}, r"val\.json, line 1 is not valid JSON"),
        ({"train.csv": captions(1), "val/a.json": '[{"ima'}, r"a\.json, line 1 is not valid JSON"),
        ({"train.csv": captions(1), "test.csv": "image,caption,split\n2,A,train"}, "name says test.*--column split="),
        ({"a.csv": "image,caption,use\n1,A,train\n2,B,test\n3,C,later"}, "use may hold the splits.*--column split="),
    ],
)
def test_a_doubt_about_splits_is_refused(files, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read_source(write(tmp_path, files))


def test_what_lies_beside_the_splits_is_no_doubt(tmp_path):
    files = {f"{split}set.json": f'[{{"image": "{split}.jpg", "caption": "A"}}]' for split in ("train", "test")}
    others = {"imgid2idx.json": '{"train.jpg": 0}', "imgs/one/copy.json": files["trainset.json"], "test.txt": "a\nb"}
    assert images_by_split(read_source(write(tmp_path, files | others))) == {
        "test": ["test.jpg"],
        "train": ["train.jpg"],
    }


def test_a_lone_file_is_split_anew_only_if_it_is_for_training(tmp_path):
    content = captions(*range(40))
    assert counts(read(tmp_path, content, "validation.csv")) == {"val": 40}
    assert counts(read(tmp_path, content, "train.csv")) == {"train": 30, "val": 5, "test": 5}
    assert counts(read(tmp_path, content, "test.csv", train=tmp_path / "test.csv")) == {"train": 36, "val": 4}


def test_options_name_files_outright(tmp_path, mutan):
    write(tmp_path, {"all.csv": captions(*range(10)), "b.csv": "image,caption,split\n11,A,train"})
    everything, held_out = tmp_path / "all.csv", tmp_path / "b.csv"
    for source in ([tmp_path], [everything]):
        assert counts(read_source(*source, test=held_out)) == {"train": 9, "val": 1, "test": 1}
    mutan("prepare", "table", "--train", everything, "--val", held_out, "--out", tmp_path / "data")
    assert Dataset(tmp_path / "data").counts == {"train": 10, "val": 1}
    mutan("prepare", "table", "--out", tmp_path / "data", tmp_path, "--val", "b.csv")


@pytest.mark.parametrize("tables", ["{}.csv", "{}/metadata.csv", "{}/labels.csv", "annotations/{}.csv"])
def test_each_split_has_its_own_photo_of_a_name(tables, tmp_path):
    files = {tables.format(split): captions("1.jpg", "2.jpg") for split in ("train", "test")}
    write(tmp_path, files | dict.fromkeys(["train/1.jpg", "train/2.jpg", "test/1.jpg"], ""))
    with pytest.raises(UserError, match=r"line 3: .* has no photo 2\.jpg"):
        read_source(tmp_path)
    found = images_by_split(read_source(tmp_path, skip_missing=True))
    assert found == {"train": ["train/1.jpg", "train/2.jpg"], "test": ["test/1.jpg"]}


def test_the_photos_folders_may_be_the_splits(tmp_path):
    write(tmp_path, dict.fromkeys(["train/a.jpg", "train/b.jpg", "testing/c.jpg"], ""))
    content = captions("a.jpg", "b.jpg", "c.jpg")
    assert images_by_split(read(tmp_path, content)) == {
        "train": ["train/a.jpg", "train/b.jpg"],
        "test": ["testing/c.jpg"],
    }
    assert list(read(tmp_path, content, columns={"split": ""}).splits) == [""]


@pytest.mark.parametrize(
    ("usual", "other", "is_taken"),
    [
        ("train2014", "val2014", True),
        ("VG_100K", "VG_100K_2", True),
        ("photos", "masks", False),
        ("photos", "photos/thumbnails", False),
        (".", "old", False),
        ("cats", "dogs", False),
    ],
)
def test_a_photo_is_taken_from_another_folder_only_if_that_is_alike(usual, other, is_taken, tmp_path):
    write(tmp_path, dict.fromkeys([f"{usual}/a.jpg", f"{usual}/b.jpg", f"{other}/c.jpg"], ""))
    names = ["a.jpg", "b.jpg", "c.jpg"]
    assert len(records(read(tmp_path, captions(*names), skip_missing=True))) == 2 + is_taken
    assert len(records(read(tmp_path, captions(*names), any_folder=True))) == 3
    if not is_taken:
        with pytest.raises(UserError, match="1 of 3 photos are missing"):
            find_photos(tmp_path, names)


def test_a_photo_of_every_listed_type_is_found_by_its_id(tmp_path):
    suffixes = sorted({".heic", ".jp2", ".ppm", *PHOTO_SUFFIXES})
    names = [f"{number}{suffix.upper()}" for number, suffix in enumerate(suffixes)]
    write(tmp_path / "photos", dict.fromkeys(names, ""))
    assert [record.image for record in records(read(tmp_path, captions(*range(len(names)))))] == names
