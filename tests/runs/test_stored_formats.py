"""What earlier releases stored still opens. See `reference/README.md` for the files."""

import json
import shutil

import numpy as np
import pytest

import mutan_jax
from mutan_jax import UserError
from mutan_jax.data.dataset import Dataset
from tests import jobs, toy


def test_a_data_set_and_a_run_of_format_1_evaluate_as_they_did_and_train_on(tmp_path):
    shutil.unpack_archive(toy.REFERENCE / "format1.zip", tmp_path)
    data, run = tmp_path / "data", tmp_path / "run"
    assert mutan_jax.evaluate(run, data=data)["accuracy"] == pytest.approx(100 * 14 / 15)
    mutan_jax.train("tiny_vqa", data, run, {"steps": 110, "model.fusion.core_size": 8})
    assert [path.name for path in (run / "checkpoints/latest").iterdir()] == ["110"]


@pytest.fixture
def stored(tmp_path):
    """The files of 0.3.0, as if they had been written here."""
    shutil.unpack_archive(toy.REFERENCE / "format3.zip", tmp_path)
    for manifest in [*tmp_path.glob("*/*/run.json"), *tmp_path.glob("*/data/dataset.json")]:
        manifest.write_text(manifest.read_text().replace('"/stored', f'"{tmp_path}'))
    return tmp_path


@pytest.mark.parametrize("name", ["questions", "captions"])
def test_what_0_3_0_stored_scores_the_same_and_trains_on_to_the_same_losses(stored, name):
    expected = json.loads((stored / "expected.json").read_text())[name]
    data, run, export = (stored / name / part for part in ("data", "run", "export"))
    for split, scores in expected["scores"].items():
        assert mutan_jax.evaluate(run, split=split) == mutan_jax.evaluate(export, data=data, split=split) == scores
    answers = mutan_jax.load(run).vocabulary.answers
    mutan_jax.prepare("table", stored / f"{name}.csv", data)
    expected["overrides"].pop("loss.margin", None)  # It had no effect, and is now refused.
    for steps in (24, 30):  # The second time, the run has the present format.
        mutan_jax.train(expected["preset"], data, run, expected["overrides"] | {"steps": steps})
    np.testing.assert_allclose(jobs.curve(run), expected["losses_to_step_30"], rtol=1e-4)
    assert mutan_jax.load(run).vocabulary.answers == answers


def with_other_splits(stored, backbone, out):
    """Two of the photos of `val` are ones that the stored run trained on."""
    data = Dataset(stored / "questions/data")
    learnt, held_out = data.images("train"), data.images("val")
    splits = dict.fromkeys(learnt, "train") | dict.fromkeys(learnt[:2] + held_out, "val")
    rows = [f"{name},Is it red?,no,{split}" for name, split in splits.items()]
    (stored / "other.csv").write_text("\n".join(["image,question,answer,split", *rows]))
    shutil.rmtree(out, ignore_errors=True)
    mutan_jax.extract(mutan_jax.prepare("table", stored / "other.csv", out).folder, backbone=backbone, size=toy.SIZE)
    return out


def test_a_run_of_0_3_0_knows_its_photos_by_its_data_set_and_so_does_its_export(stored, backbone):
    run, other = stored / "questions/run", with_other_splits(stored, backbone, stored / "other")
    mutan_jax.export(run, stored / "export")
    for model in (run, stored / "export"):
        report = mutan_jax.evaluate(model, data=other)
        assert (report["count"], report["left_out"]) == (4, {"images": 2, "count": 2})


def test_a_run_of_0_3_0_whose_data_set_was_prepared_anew_is_refused(stored, backbone):
    with_other_splits(stored, backbone, stored / "questions/data")
    with pytest.raises(UserError, match="was prepared anew since"):
        mutan_jax.evaluate(stored / "questions/run")


def test_a_store_of_0_3_0_takes_a_replaced_photo(stored, backbone):
    data = Dataset(stored / "questions/data")
    first, second = data.images()[:2]
    shutil.copy(data.photos / second, data.photos / first)
    mutan_jax.extract(data.folder, backbone=backbone, size=toy.SIZE)
    pooled = np.load(data.features_folder / "pooled-00000.npy")
    np.testing.assert_array_equal(pooled[0], pooled[1])
