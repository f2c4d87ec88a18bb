import shutil
import zipfile

import numpy as np
import pytest
from PIL import Image

import mutan_jax
from mutan_jax import UserError, extract
from mutan_jax.data.dataset import Dataset
from mutan_jax.features.photos import load_photo
from mutan_jax.features.store import FeatureStore
from mutan_jax.features.writer import StoreWriter
from tests import toy
from tests.models.test_resnet import slow_resnet


def all_features(data, kind):
    features = FeatureStore(data / "features", kind)
    return features.gather(np.arange(len(features.images)))


@pytest.mark.parametrize("relu", ["before", "after"])
def test_each_photos_grid_and_mean_are_stored_under_its_name(copy_of, prepared, source, backbone, relu, monkeypatch):
    monkeypatch.setattr("mutan_jax.features.writer.SHARD_ROWS", 10)
    extract(data := copy_of(prepared), backbone=backbone, size=toy.SIZE, relu=relu)
    names, tensors = FeatureStore(data / "features", "grid").images, toy.resnet_tensors("timm", (1, 1, 1, 1), False)
    assert len(names) == 34
    for row in (0, 9, 10, 33):
        pixels = (np.asarray(load_photo(source / names[row], toy.SIZE)) / 255 - (0.485, 0.456, 0.406)) / (
            0.229,
            0.224,
            0.225,
        )
        grid = slow_resnet(tensors, pixels).clip(0 if relu == "after" else None, np.inf)
        np.testing.assert_allclose(all_features(data, "grid")[row], grid, rtol=2e-3, atol=1e-4)
        np.testing.assert_allclose(all_features(data, "pooled")[row], grid.mean(axis=(0, 1)), rtol=2e-3, atol=1e-4)


def test_a_broken_photo_is_named_and_extraction_continues_once_it_is_mended(copy_of, prepared, source, backbone, mutan):
    photos, data, whole = copy_of(source), copy_of(prepared), prepared.parent / "whole"
    options = "--images", photos, "--backbone", backbone, "--size", 224  # At this size, a batch is only a few photos.
    broken = toy.photo(photos, 105)
    original = broken.read_bytes()
    broken.write_bytes(original[: len(original) // 2])
    assert f"{broken}: image file is truncated" in mutan("extract", data, *options, status=2).err
    with pytest.raises(UserError, match="is incomplete"):
        FeatureStore(data / "features", "grid")

    broken.write_bytes(original)
    toy.photo(photos, 0, "train2014").unlink()  # Done already, so never read again.
    mutan("extract", data, *options)
    extract(shutil.copytree(prepared, whole), backbone=backbone, size=224)
    np.testing.assert_allclose(all_features(data, "grid"), all_features(whole, "grid"), rtol=2e-3, atol=1e-4)


def test_missing_photos_are_all_found_before_any_work(copy_of, prepared, source, backbone):
    photos, data = copy_of(source), copy_of(prepared)
    toy.photo(photos, 202, "test2015").unlink()
    with pytest.raises(UserError, match=r"1 of 34 photos are missing: .*COCO_test2015_000000000202\.jpg"):
        extract(data, photos, backbone, toy.SIZE)
    assert not list(data.glob("features/*.npy"))
    extract(data, backbone=backbone, size=toy.SIZE, pooled=True)  # The failed start has fixed no settings.


def test_a_full_disk_is_named_and_what_was_written_is_kept(copy_of, prepared, data, backbone, mutan):
    fresh = copy_of(prepared)
    with toy.disk_full_at(5000), pytest.raises(UserError, match=r"Cannot write .*grid-00000\.npy: File too large"):
        extract(fresh, backbone=backbone, size=toy.SIZE)
    assert (fresh / "features/grid-00000.npy").read_bytes() == (data / "features/grid-00000.npy").read_bytes()[:5000]
    extract(fresh, backbone=backbone, size=toy.SIZE)
    assert toy.contents(fresh / "features") == toy.contents(data / "features")


@pytest.mark.parametrize("damage", [lambda content: content[:-300], lambda content: bytes(64) + content[64:]])
def test_a_damaged_shard_is_named_and_mended(copy_of, data, backbone, damage):
    shard = (damaged := copy_of(data)) / "features/grid-00000.npy"
    shard.write_bytes(damage(shard.read_bytes()))
    with pytest.raises(UserError, match=r"grid-00000\.npy is missing, cut short or damaged"):
        FeatureStore(damaged / "features", "grid")
    extract(damaged, backbone=backbone, size=toy.SIZE)
    np.testing.assert_allclose(all_features(damaged, "grid"), all_features(data, "grid"), rtol=2e-3, atol=1e-4)


def test_all_damaged_photos_are_named_at_once_and_can_be_skipped(copy_of, prepared, source, backbone, run, mutan):
    photos, data = copy_of(source), copy_of(prepared)
    broken = [toy.photo(photos, 3, "train2014"), *(toy.photo(photos, n) for n in range(101, 105))]
    for file in broken:
        file.write_bytes(file.read_bytes()[:300])
    command = "extract", data, "--images", photos, "--backbone", backbone, "--size", toy.SIZE
    error = mutan(*command, status=2).err
    assert all(file.name in error for file in broken)
    assert "5 of 34 photos" in error and "--skip-damaged" in error
    assert "already holds 29 of 34" in mutan(*command, "--skip-damaged").err
    assert toy.training("tiny_vqa", data).examples == 2 * 23
    report = mutan_jax.evaluate(run, data=data)
    assert (report["count"], report["damaged"]) == (7, {"images": 4, "count": 8})


def test_other_settings_never_overwrite_a_store(copy_of, data, backbone):
    with pytest.raises(UserError, match=r"holds features from .*relu=before.*, not from .*relu=after"):
        extract(again := copy_of(data), backbone=backbone, size=toy.SIZE, relu="after")
    assert toy.contents(again) == toy.contents(data)


def test_pooled_extraction_keeps_no_grids(copy_of, prepared, data, backbone):
    extract(pooled := copy_of(prepared), backbone=backbone, size=toy.SIZE, pooled=True)
    np.testing.assert_allclose(all_features(pooled, "pooled"), all_features(data, "pooled"), rtol=2e-3)
    with pytest.raises(UserError, match="no grid features"):
        FeatureStore(pooled / "features", "grid")


@pytest.mark.parametrize("value", [np.nan, 70_000.0])
def test_values_that_half_precision_cannot_hold_are_refused(tmp_path, value):
    writer = StoreWriter(tmp_path, ["a.jpg", "b.jpg"], {"pooled": (1,)}, {})
    with pytest.raises(UserError, match=r"features of b\.jpg"):
        writer.append({"pooled": np.array([[1.0], [value]])})


def test_a_photo_is_scaled_by_its_short_side_and_cropped_to_its_centre():
    stripes = np.zeros((40, 120, 3), np.uint8)
    stripes[:20, 36:84], stripes[20:, 36:84] = (255, 0, 0), (0, 255, 0)
    square = np.asarray(load_photo(Image.fromarray(stripes), 20))
    assert square.shape == (20, 20, 3)
    assert (square[:9] == (255, 0, 0)).all()
    assert (square[11:] == (0, 255, 0)).all()


@pytest.mark.parametrize(
    ("mode", "color", "expected"),
    [
        ("L", 90, (90, 90, 90)),
        ("I;16", 90 << 8, (90, 90, 90)),
        ("P", (10, 200, 30), (10, 200, 30)),
        ("I", 90, (90, 90, 90)),
        ("F", 0.2, (51, 51, 51)),
        ("CMYK", (0, 255, 255, 0), (255, 0, 0)),
        ("RGBA", (0, 0, 0, 0), (255, 255, 255)),
    ],
)
def test_other_colour_modes_become_what_a_viewer_shows(tmp_path, mode, color, expected):
    Image.new(mode, (9, 7), color).save(tmp_path / "photo.tiff")
    assert (np.asarray(load_photo(tmp_path / "photo.tiff", 4)) == expected).all()


@pytest.mark.parametrize("size", [(1, 1), (1, 500)])
def test_a_tiny_photo_fills_the_square(tmp_path, size):
    Image.new("RGB", size, "red").save(tmp_path / "tiny one.PNG")
    assert load_photo(tmp_path / "tiny one.PNG", 32).getcolors() == [(32 * 32, (255, 0, 0))]


def test_a_photo_past_the_limit_or_that_is_a_program_is_refused_unread(tmp_path):
    (tmp_path / "huge.jpg").write_bytes(b"P5 20000 15001 255\n")
    with pytest.raises(UserError, match=r"huge\.jpg.*limit of 300000000 pixels"):
        load_photo(tmp_path / "huge.jpg", 32)
    Image.new("RGB", (4, 4)).save(tmp_path / "program.jpg", "EPS")
    with pytest.raises(UserError, match=r"program\.jpg: it is damaged, or none of JPEG"):
        load_photo(tmp_path / "program.jpg", 32)


def test_vqa_is_read_from_its_zips(source, data, backbone, tmp_path):
    for path in source.iterdir():
        kind = "Questions" if "questions" in path.name else "Annotations" if path.is_file() else ""
        with zipfile.ZipFile(tmp_path / f"{kind}{path.stem}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for file in [path, *path.glob("*")]:
                archive.write(file, file.relative_to(source))
    dataset = mutan_jax.prepare("vqa", tmp_path, tmp_path / "data")
    extract(dataset.folder, backbone=backbone, size=toy.SIZE)
    assert toy.contents(dataset.folder / "features") == toy.contents(data / "features")
    assert dataset.digests == Dataset(data).digests
    archive = next(tmp_path.glob("Annotations*"))
    archive.write_bytes(archive.read_bytes()[:-30])
    with pytest.raises(UserError, match=rf"{archive.name} is no zip file, or is cut short"):
        mutan_jax.prepare("vqa", tmp_path, tmp_path / "cut")


def test_a_photo_is_turned_upright_by_its_exif_tag(tmp_path):
    upright = Image.fromarray(np.arange(48, dtype=np.uint8).reshape(4, 4, 3))
    exif = Image.Exif()
    exif[0x0112] = 6  # To be turned a quarter clockwise.
    upright.rotate(90).save(tmp_path / "photo.png", exif=exif)
    np.testing.assert_array_equal(load_photo(tmp_path / "photo.png", 4), upright)
