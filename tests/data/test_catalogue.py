"""TFDS in both directions. The catalogue's own builders make the records, from small files in place of downloads."""

import json
import subprocess
import sys

import pytest
from PIL import Image

from mutan_jax import UserError, prepare
from mutan_jax.data.dataset import Dataset
from mutan_jax.data.tensorflow import tfds


@pytest.fixture
def download(tmp_path, monkeypatch):
    """Stands in for every download, and returns what writes a file of it."""
    folder = tmp_path / "download"

    def local(_, urls):
        return dict.fromkeys(urls, folder) if isinstance(urls, dict) else folder

    def write(name, content):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        content.save(folder / name) if isinstance(content, Image.Image) else (folder / name).write_text(
            json.dumps(content)
        )
        return folder / name

    monkeypatch.setattr(tfds.download.DownloadManager, "download_and_extract", local)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    return write


def test_clevr_gives_a_question_a_row_and_its_photos_as_they_were(download, tmp_path):
    photos = {}
    for shade, split in enumerate(["train", "val", "test"]):
        name = f"CLEVR_{split}_000000.png"
        photos[name] = download(f"CLEVR_v1.0/images/{split}/{name}", Image.new("RGB", (9, 9), (shade, 0, 0)))
        rows = [{"question": "How many cubes?", "answer": "0"}, {"question": "Is it red?", "answer": "yes"}]
        rows = [{"image_filename": name} | (row | {"answer": ""} if split == "test" else row) for row in rows]
        download(f"CLEVR_v1.0/questions/CLEVR_{split}_questions.json", {"questions": rows})
    dataset = prepare("tfds", "clevr", tmp_path / "data")
    assert dataset.counts == {"train": 2, "val": 2, "test": 2}
    assert [(row["image"], row["question"], row["answers"]) for row in dataset.split("val").to_pylist()] == [
        ("CLEVR_val_000000.png", "How many cubes?", ["0"]),
        ("CLEVR_val_000000.png", "Is it red?", ["yes"]),
    ]
    assert all((dataset.photos / name).read_bytes() == file.read_bytes() for name, file in photos.items())
    assert prepare("tfds", tmp_path / "tfds/clevr", tmp_path / "again").digests == dataset.digests

    records = next((tmp_path / "tfds").rglob("clevr-train.tfrecord*"))
    records.write_bytes(records.read_bytes()[:-9])
    with pytest.raises(UserError, match="TFDS cannot read or download clevr"):
        prepare("tfds", "clevr", tmp_path / "cut")


def test_coco_captions_trains_on_restval(download, tmp_path):
    images, listed = {"train2014": [], "val2014": []}, []
    for number, split in enumerate(["train", "restval", "val", "test"]):
        subset = "train2014" if split == "train" else "val2014"
        name = f"COCO_{subset}_{number:012d}.jpg"
        download(f"{subset}/{name}", Image.new("RGB", (9, 9), (50 * number, 0, 0)))
        images[subset].append({"id": number, "file_name": name, "width": 9, "height": 9})
        sentences = [{"sentid": 10 * number + n, "raw": f"Photo {number}, view {n}."} for n in range(2)]
        listed.append({"filename": name, "split": split, "sentences": sentences})
    categories = [{"id": n, "name": f"thing{n}"} for n in range(80)]
    for subset in images:
        download(
            f"annotations/instances_{subset}.json",
            {"images": images[subset], "annotations": [], "categories": categories},
        )
    download("dataset_coco.json", {"images": listed})
    dataset = prepare("tfds", "coco_captions", tmp_path / "data")
    assert (dataset.task, dataset.counts) == ("retrieval", {"train": 4, "val": 2, "test": 2})
    assert dataset.split("val").to_pylist()[1] == {
        "caption_id": 21,
        "image": "COCO_val2014_000000000002.jpg",
        "caption": "Photo 2, view 1.",
    }


def test_a_name_outside_the_catalogue_is_refused(download, tmp_path):
    with pytest.raises(UserError, match="clever is neither a name in the TFDS catalogue nor a folder"):
        prepare("tfds", "clever", tmp_path / "data")


def test_tfds_load_builds_our_data_sets_and_opens_prepared_ones(source, prepared, tmp_path):
    expected = Dataset(prepared).split("val").select(["question_id", "answers"]).to_pylist()
    building = {"download_config": tfds.download.DownloadConfig(manual_dir=source)}
    for options in ({"data_dir": tmp_path, "download_and_prepare_kwargs": building}, {"data_dir": prepared / "tfds"}):
        found = tfds.as_numpy(tfds.load("vqa/v2", split="val", **options))
        assert [
            {"question_id": r["question_id"], "answers": [a.decode() for a in r["answers"]]} for r in found
        ] == expected


@pytest.mark.slow
def test_tfds_build_builds_them(flickr, tmp_path):
    for module in ("apache_beam", "mlcroissant"):
        pytest.importorskip(module, reason="TFDS's program needs it")
    program = sys.executable, "-m", "tensorflow_datasets.scripts.cli.main"
    options = "--imports", "mutan_jax.data.builders", "--manual_dir", flickr, "--data_dir", tmp_path
    subprocess.run([*program, "build", "flickr", *options], check=True)
    assert set(tfds.builder("flickr", data_dir=tmp_path).info.splits) == {"train", "val", "test"}
