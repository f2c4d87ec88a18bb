"""A photo that a model has learnt from never counts as held out."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import mutan_jax
from mutan_jax import UserError
from mutan_jax.data.dataset import Dataset
from mutan_jax.grid import Sweep, Variant
from tests import jobs, toy

QUICK = {"steps": 60, "evaluate_every": 60, "batch_size": 8}
TRAIN, VAL = range(12), range(12, 18)


@pytest.fixture(scope="module")
def make(tmp_path_factory, backbone):
    """Makes a data set of photos by their numbers. In each, the same photo has another name."""

    def data_set(train, val, captions=False, out=None):
        folder = tmp_path_factory.mktemp("table")
        rows = ["image,caption,split" if captions else "image,question,answer,split"]
        for split, numbers in {"train": train, "val": val}.items():
            for number in numbers:
                name, color = f"{folder.name}_{split}_{number}.png", toy.color_of(number)
                pixels = toy.COLORS[color] + np.random.default_rng(number).integers(-20, 20, (9, 9, 3))
                Image.fromarray(pixels.astype(np.uint8)).save(folder / name)
                # What is said of the photos from 12 on is wrong, so each score tells which photos it is over.
                said = toy.color_of(number + (number >= 12))
                rows.append(f"{name},{said} wall,{split}" if captions else f"{name},What color?,{said},{split}")
        (folder / "table.csv").write_text("\n".join(rows))
        data = mutan_jax.prepare("table", folder / "table.csv", out or folder / "data").folder
        mutan_jax.extract(data, backbone=backbone, size=toy.SIZE)
        return data

    return data_set


def trained(data, preset="tiny_vqa", name="run", **options):
    mutan_jax.train(preset, data, data.parent / name, QUICK, **options)
    return data.parent / name


@pytest.fixture(scope="module")
def first(make):
    return trained(make(TRAIN, VAL))


@pytest.fixture(scope="module")
def reshuffled(make):
    return make([*range(3, 12), 15], [0, 1, 2, 12, 13])


@pytest.fixture(scope="module")
def sharing(make):
    return trained(make(TRAIN, [0, 1, 2, 12]))


def test_a_split_of_new_photos_is_scored_whole(first):
    assert mutan_jax.evaluate(first) == {"accuracy": 0, "count": 6}


def test_every_command_leaves_out_learnt_photos_under_other_names(first, reshuffled, mutan, tmp_path):
    left_out, note = {"images": 3, "count": 3}, "Left out: 3 examples on 3 photos"
    mutan_jax.export(first, tmp_path / "export")
    for model in (first, tmp_path / "export"):
        assert mutan_jax.evaluate(model, data=reshuffled) == {"accuracy": 0, "count": 2, "left_out": left_out}
    for command in (["evaluate", first], ["analyze", "ranks", first], ["analyze", "compare", first, first]):
        assert note in mutan(*command, "--data", reshuffled).out
        report = json.loads(mutan(*command, "--data", reshuffled, "--json").out)
        assert report.get("all questions", report)["count"] == 2
    mutan("report", first, "--data", reshuffled, "--out", tmp_path / "report.html")
    assert note in (tmp_path / "report.html").read_text()
    assert "All questions (2)" in (tmp_path / "report.html").read_text()


def test_a_data_set_prepared_again_at_the_same_path_does_not_pass_for_the_first(make):
    run = trained(data := make(TRAIN, VAL))
    shutil.rmtree(data)
    make(VAL, range(6), out=data)
    with pytest.raises(UserError, match="trained on every photo of the val split"):
        mutan_jax.evaluate(run)


def test_a_run_inherits_the_photos_of_all_before_it(first, make):
    child = trained(make([3, 4, 5], [0, 1, 12]), init_from=first)
    assert jobs.curve(child, "val_accuracy") == [(60, 0)]
    grandchild = trained(make([6, 7, 8], [2, 3, 13, 14]), init_from=child)
    assert mutan_jax.evaluate(grandchild) == {"accuracy": 0, "count": 2, "left_out": {"images": 2, "count": 2}}


def test_an_ensemble_leaves_out_the_photos_of_every_member(first, make):
    other = trained(make([*TRAIN, 12, 18, 19, 20, 22, 23], [13]))
    assert mutan_jax.evaluate(first, other, data=first.parent / "data")["left_out"] == {"images": 1, "count": 1}


def test_the_training_split_is_scored_when_asked_for_and_labelled_as_seen(first, mutan):
    report = mutan_jax.evaluate(first, split="train")
    assert (report["accuracy"], report["seen"]["count"], report["unseen"]["count"]) == (100, 12, 0)
    assert "Seen: 12 of the examples" in mutan("evaluate", first, "--split", "train").out


def test_given_splits_that_share_photos_are_scored_as_given_with_the_unseen_beside(sharing, mutan, tmp_path):
    unseen = {"accuracy": 0, "count": 1, "images": 1}
    assert mutan_jax.evaluate(sharing) == {
        "accuracy": 75,
        "count": 4,
        "seen": {"images": 3, "count": 3},
        "unseen": unseen,
    }
    assert (jobs.curve(sharing, "val_accuracy"), jobs.curve(sharing, "val_unseen_accuracy")) == ([(60, 75)], [(60, 0)])
    assert "unseen photos alone:\n  0.00%" in mutan("evaluate", sharing).out
    run = mutan_jax.load(sharing)
    assert mutan_jax.compare(run, run)["unseen"]["first"] == 0
    assert mutan_jax.accuracy_by_rank(run)["all questions"]["unseen"]["all"] == 0
    mutan_jax.report(sharing, out=tmp_path / "report.html")
    assert "On unseen photos (1)" in (tmp_path / "report.html").read_text()
    (row,) = mutan_jax.sweep(
        Sweep([Variant("a", mutan_jax.load_config("tiny_vqa", QUICK))], 1), run.record.data, tmp_path
    )
    assert (row["mean"], row["unseen"]) == (75, {"images": 1, "count": 1, "mean": 0})
    assert "75.00 (the 1 unseen: 0.00)" in (tmp_path / "table.md").read_text()


def test_shared_splits_excuse_only_a_run_that_was_trained_on_them(first, sharing):
    assert mutan_jax.evaluate(first, data=sharing.parent / "data")["left_out"]["images"] == 3


def test_a_second_data_set_brings_no_held_out_photo_unless_it_is_kept(first, make, tmp_path):
    data = [first.parent / "data", make([12, 13, 20], [21])]
    mutan_jax.train("tiny_vqa", data, tmp_path / "drop", QUICK)
    assert mutan_jax.evaluate(tmp_path / "drop").keys() == {"accuracy", "count"}
    mutan_jax.train("tiny_vqa", data, tmp_path / "keep", QUICK | {"extra.held_out_photos": "keep"})
    report = mutan_jax.evaluate(tmp_path / "keep")
    assert (report["count"], report["seen"]["images"], report["unseen"]["count"]) == (6, 2, 4)


def test_retrieval_leaves_out_learnt_photos_as_queries_and_as_candidates(make, mutan):
    run = trained(make(TRAIN, [0, 1, 12, 13, 14], captions=True), "tiny_retrieval")
    shared = mutan_jax.evaluate(run)
    assert (shared["images"], shared["unseen"]["images"]) == (5, 3)
    assert jobs.curve(run, "val_unseen_count") == [(60, 3)]
    assert "unseen photos alone:\nAll 3 images" in mutan("evaluate", run).out
    report = mutan_jax.evaluate(run, data=make([20, 21], [2, 3, 12, 13, 14], captions=True))
    assert report.pop("left_out") == {"images": 2, "count": 2}
    assert report | {"count": 3} == shared["unseen"]


def imported(folder, features):
    folder.mkdir()
    rows = [f"{n}.jpg,What color?,{toy.color_of(n)}" for n in range(len(features))]
    (folder / "table.csv").write_text("\n".join(["image,question,answer", *rows]))
    data = mutan_jax.prepare("table", folder / "table.csv", folder / "data")
    np.savez(folder / "features.npz", **{f"{n}.jpg": each for n, each in enumerate(features)})
    mutan_jax.import_features(data.folder, folder / "features.npz", origin="made up", channels="last")
    return data


def test_imported_features_are_known_by_their_bytes_and_not_by_their_mean_or_padding(tmp_path):
    regions = np.random.default_rng(0).integers(1, 9, (24, 3, 8)).astype(np.float32)
    data = imported(tmp_path / "first", regions)
    learnt = [int(name.removesuffix(".jpg")) for name in data.images("train")]
    copy, mirrored, longer = (int(name.removesuffix(".jpg")) for name in data.images("val"))
    others = list(regions)
    others[copy], others[mirrored], others[longer] = regions[learnt[0]], regions[learnt[1]][::-1], np.ones((5, 8))
    report = mutan_jax.evaluate(trained(data.folder), data=imported(tmp_path / "second", others).folder)
    assert (report["count"], report["left_out"]["images"]) == (2, 1)


@pytest.mark.parametrize("layout", ["table", "given train", "flickr", "flickr with lists"])
def test_twins_stay_on_one_side_of_any_split_that_prepare_makes(layout, tmp_path):
    names = [f"IMG_{n}{copy}.jpg" for n in range(40) for copy in ("", " (1)")]
    for place, name in enumerate(names):
        (tmp_path / name).write_bytes(b"photo %2d" % (place // 2))
    end = ",train" * (layout == "given train")
    rows = ["image,caption" + ",split" * bool(end), *(f"{name},a wall{end}" for name in names)]
    (tmp_path / "captions.txt").write_text("\n".join(rows))
    if "lists" in layout:
        (tmp_path / "train.txt").write_text("\n".join(names[:71]))
        (tmp_path / "test.txt").write_text("\n".join(names[71:]))
    data = mutan_jax.prepare("flickr" if "flickr" in layout else "table", tmp_path / "captions.txt", tmp_path / "data")
    contents = [{(tmp_path / name).read_bytes() for name in data.images(split)} for split in data.counts]
    assert len(contents) > 1
    assert sum(map(len, contents)) == len(set().union(*contents)) == 40


def test_extract_does_again_what_has_changed_and_a_run_does_not_continue_on_it(make, backbone, mutan):
    data = Dataset(make(TRAIN, VAL))
    run, names = trained(data.folder), data.images()
    extract = ["extract", data.folder, "--backbone", backbone, "--size", toy.SIZE]

    def features():
        return np.load(data.features_folder / "grid-00000.npy")

    before = features()
    shutil.copy(data.photos / names[13], data.photos / names[2])
    assert "already holds 17 of 18" in mutan(*extract).err
    np.testing.assert_allclose(features(), before[[0, 1, 13, *range(3, 18)]], atol=1e-2)
    with pytest.raises(UserError, match="1 of its training photos have changed"):
        trained(data.folder)
    assert mutan_jax.evaluate(run)["count"] == 6

    (other := data.photos / "other").mkdir()
    for name, source in zip(names, names[::-1], strict=True):
        shutil.copy(data.photos / source, other / name)
    expected = features()[::-1]
    mutan(*extract, "--images", other)
    np.testing.assert_allclose(features(), expected, atol=1e-2)
