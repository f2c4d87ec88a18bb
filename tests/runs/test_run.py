"""Using a trained run, from the command line and from Python."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import mutan_jax
from mutan_jax import UserError
from mutan_jax.data.dataset import Dataset
from mutan_jax.features.store import FeatureStore
from mutan_jax.features.writer import StoreWriter
from tests import toy

QUESTION = "What color is the wall?"


def test_an_answer_outside_the_vocabulary_counts_as_wrong(run, mutan):
    assert json.loads(mutan("evaluate", run, "--json").out) == {
        "accuracy": pytest.approx(100 * 14 / 15),
        "count": 15,
        "per_answer_type": {"other": 87.5, "yes/no": 100},
        "per_question_type": {"is": 100, "what": 87.5},
    }


def test_scoring_the_predictions_gives_the_evaluation(run, source, mutan, tmp_path):
    mutan("predict", run, "--split", "val", "--out", tmp_path / "results.json")
    scored = mutan("score", tmp_path / "results.json", source / "v2_mscoco_val2014_annotations.json")
    assert scored.out == mutan("evaluate", run).out == " 93.33%  all 15 questions\n 87.50%  other\n100.00%  yes/no\n"


def test_a_split_without_answers_is_predicted_and_not_evaluated(run):
    loaded = mutan_jax.load(run)
    assert loaded.predict()[:2] == [
        {"question_id": 200_000, "answer": "blue"},
        {"question_id": 200_001, "answer": "no"},
    ]
    with pytest.raises(UserError, match=r"test split .* has no answers"):
        loaded.evaluate(split="test")


def test_results_go_through_a_link_and_a_folder_is_refused(run, mutan, tmp_path):
    (tmp_path / "link.json").symlink_to(tmp_path / "target.json")
    mutan("predict", run, "--out", tmp_path / "link.json")
    assert len(json.loads((tmp_path / "target.json").read_text())) == 6
    assert "Is a directory" in mutan("predict", run, "--out", tmp_path, status=2).err


def test_ask_answers_about_a_new_photo_and_draws_its_attention(run, mutan, tmp_path):
    Image.new("RGB", (300, 200), toy.COLORS["green"]).save(tmp_path / "new.png")
    printed = mutan(
        "ask", run, tmp_path / "new.png", "What color is the door?", "--json", "--attention", tmp_path / "a.png"
    )
    reply = json.loads(printed.out)
    assert (reply["answer"], reply["unknown_words"]) == ("green", ["door"])
    assert sum(reply["probabilities"].values()) == pytest.approx(1)
    with Image.open(tmp_path / "a.png") as picture:
        assert picture.getpixel((100, 100)) == toy.COLORS["green"]


def test_a_photo_and_its_stored_features_get_the_same_answer(run, source, data):
    loaded, store = mutan_jax.load(run), FeatureStore(data / "features", "grid")
    from_photo = loaded.ask(source / store.images[30], QUESTION)
    from_features = loaded.ask(store.gather(np.array([30]))[0], QUESTION)
    assert from_photo.probabilities == pytest.approx(from_features.probabilities, rel=1e-2)
    np.testing.assert_allclose(from_photo.attention, from_features.attention, atol=1e-3)
    assert from_photo.attention.shape == (2, 2, 2)


def test_a_model_without_attention_answers_from_pooled_features(data, source, mutan, tmp_path):
    mutan("train", "--config", "tiny_vqa", "--data", data, "--workdir", tmp_path, "--config.model.glimpses", 0)
    ask = "ask", tmp_path, toy.photo(source, 101), QUESTION
    assert mutan(*ask).out.split()[1] == "blue"
    assert "no attention to draw" in mutan(*ask, "--attention", tmp_path / "a.png", status=2).err


def test_bad_input_to_ask_is_explained(run, source, tmp_path):
    loaded = mutan_jax.load(run)
    (tmp_path / "notes.jpg").write_text("not a photo")
    for image, question, message in [
        (tmp_path / "absent.jpg", QUESTION, r"absent\.jpg: No such file"),
        (tmp_path / "notes.jpg", QUESTION, r"notes\.jpg: it is damaged"),
        (np.zeros((32, 2, 2)), QUESTION, r"shape \(32, 2, 2\), but the model .* takes \(2, 2, 32\)"),
        (np.full((4, 32), np.nan), QUESTION, "hold NaN"),
        (toy.photo(source, 100), " ? ", "has no words"),
    ]:
        with pytest.raises(UserError, match=message):
            loaded.ask(image, question)


@pytest.mark.parametrize(
    ("images", "shape", "change", "message"),
    [
        (30, (2, 2, 32), {}, r"no features for val2014/COCO_val2014_000000000106\.jpg, the image of question 106012"),
        (34, (3, 3, 32), {}, r"features of shape \(3, 3, 32\), but the model takes \(2, 2, 32\)"),
        (34, (2, 2, 32), {"size": 60}, r"size=60.*trained on .*size=64"),
    ],
)
def test_features_that_do_not_fit_are_refused(run, data, prepared, copy_of, mutan, images, shape, change, message):
    other, origin = Dataset(copy_of(prepared)), FeatureStore(data / "features", "grid").origin
    writer = StoreWriter(
        other.features_folder, other.images()[:images], {"grid": shape, "pooled": shape[-1:]}, origin | change
    )
    writer.append({"grid": np.zeros((images, *shape)), "pooled": np.zeros((images, shape[-1]))})
    writer.finish()
    error = mutan("evaluate", run, "--data", other.folder, status=2).err
    assert re.fullmatch(f"mutan: {re.escape(str(other.features_folder))} .*{message}.*\n", error)


def test_a_changed_backbone_is_refused(run, copy_of, source, tmp_path):
    file = copy_of(run) / "run.json"
    manifest = json.loads(file.read_text())
    manifest["features"]["origin"]["backbone"] = str(
        toy.write_resnet(tmp_path / "new", "timm", (1, 1, 1, 1), False, seed=1)
    )
    file.write_text(json.dumps(manifest))
    with pytest.raises(UserError, match="The backbone has changed"):
        mutan_jax.load(file.parent).ask(toy.photo(source, 100), QUESTION)


def test_a_folder_that_is_no_usable_run_says_why(run, copy_of, mutan, tmp_path):
    assert "is not a run" in mutan("evaluate", tmp_path, status=2).err
    folder = copy_of(run)
    for file in (folder / "checkpoints/best").rglob("d/*"):
        file.write_bytes(file.read_bytes()[:20])
    assert "is damaged" in mutan("evaluate", folder, status=2).err
    (folder / "run.json").write_text('{"format": 99}')
    assert "Upgrade mutan-jax" in mutan("evaluate", folder, status=2).err


def test_a_moved_run_works_quietly_with_no_tensorflow_or_pytorch(run, source, copy_of):
    program = f"""
import sys
import mutan_jax
assert "jax" not in sys.modules
run = mutan_jax.load({str(copy_of(run))!r})
print(run.ask({str(toy.photo(source, 102))!r}, {QUESTION!r}).answer, run.evaluate()["count"])
assert not {{"tensorflow", "tensorflow_datasets", "torch"}} & set(sys.modules)
"""
    finished = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (finished.stdout, finished.stderr) == ("red 15\n", "")


def test_every_public_name_exists():
    assert all(callable(getattr(mutan_jax, name)) for name in mutan_jax.__all__)
