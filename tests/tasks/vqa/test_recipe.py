"""Training on val too, on Visual Genome, from a run or with a plug-in; and ensembles."""

import json
import shutil

import jax
import numpy as np
import pytest

import mutan_jax
from mutan_jax import UserError, load_config
from mutan_jax.data.dataset import Dataset
from mutan_jax.fusion import FUSIONS
from mutan_jax.runs.transfer import Parent
from tests import toy
from tests.jobs import curve, latest

QUICK = {"steps": 8, "model.glimpses": 0, "model.encoder": {"kind": "bag", "size": 8}}
BOTH = QUICK | {"splits": "train+val", "evaluate_every": 0, "patience": 1}


@pytest.fixture(scope="module")
def on_both(data, tmp_path_factory):
    mutan_jax.train("tiny_vqa", data, folder := tmp_path_factory.mktemp("both"), BOTH)
    return folder


def test_training_on_val_too_selects_nothing_and_keeps_every_epoch(on_both, data, mutan, tmp_path):
    run = mutan_jax.load(on_both)
    assert (run.step, "zebra" in run.vocabulary.words, curve(on_both, "val_accuracy")) == (8, True, [])
    mutan_jax.train("tiny_vqa", data, short := tmp_path / "short", BOTH | {"steps": 4})
    np.testing.assert_equal(jax.device_get(mutan_jax.load(on_both, step=4).variables), latest(short)[1]["variables"])
    shutil.rmtree(short / "checkpoints/kept/4")  # As a kill between the two saves leaves it.
    mutan_jax.train("tiny_vqa", data, short, BOTH)
    assert sorted(path.name for path in (short / "checkpoints/kept").iterdir()) == ["2", "4", "6", "8"]

    predict = "predict", on_both, "--out", tmp_path / "answers.json", "--step"
    assert "needs all 447,793 test questions, and these are 6" in mutan(*predict, 2).err
    assert json.loads((tmp_path / "answers.json").read_text()) == mutan_jax.load(on_both, step=2).predict()
    assert "no weights of step 3. It has 8, 6, 4 and 1 more" in mutan(*predict, 3, status=2).err


def test_a_val_split_that_was_learnt_never_judges_by_default(on_both, data, mutan, tmp_path):
    assert "was trained on val" in mutan("evaluate", on_both, status=2).err
    assert "15 questions" in mutan("evaluate", on_both, "--split", "val").out
    mutan_jax.truncate(mutan_jax.load(on_both), 3, tmp_path / "cut")
    for parent in (on_both, tmp_path / "cut"):
        with pytest.raises(UserError, match=r"trained on every photo of the val split.*splits=train\+val"):
            mutan_jax.train("tiny_vqa", data, tmp_path / "run", QUICK, init_from=parent)


def test_an_ensemble_answers_by_mean_logits_and_needs_one_list_of_answers(on_both, data, mutan, tmp_path):
    for seed in (1, 2):
        mutan_jax.train("tiny_vqa", data, tmp_path / str(seed), QUICK | {"seed": seed, "steps": 1})
    runs, dataset = [mutan_jax.load(tmp_path / name) for name in "12"], Dataset(data)
    batch = runs[0].spec.inputs(dataset.split("train"), runs[0].store(dataset)).take(slice(None))
    first, second = (run.model.apply(run.variables, batch["tokens"], batch["features"]).logits for run in runs)
    expected = (first + second).argmax(axis=1)
    assert all((expected != each.argmax(axis=1)).any() for each in (first, second))
    results = mutan_jax.predict(tmp_path / "1", tmp_path / "2", split="train")
    assert [result["answer"] for result in results] == [runs[0].vocabulary.answers[index] for index in expected]
    assert "other lists of answers" in mutan("evaluate", tmp_path / "1", on_both, "--split", "val", status=2).err


@pytest.fixture(scope="module")
def genome(source, tmp_path_factory):
    """Its photo 1 is in VQA's `train`, 2 in its `val`, and 3 in neither."""
    folder = tmp_path_factory.mktemp("genome")
    (folder / "VG_100K").mkdir()
    answers = {1: ["Red.", "Two.", "A dog."], 2: ["Green."], 3: ["Blue.", "..."], 4: ["Red."]}
    for number, original in {1: (0, "train2014"), 2: (100, "val2014"), 3: (2, "train2014")}.items():
        shutil.copy(toy.photo(source, *original), folder / f"VG_100K/{number}.jpg")
    images = [
        {
            "id": n,
            "qas": [{"qa_id": 10 * n + k, "question": f"Which hue{n}?", "answer": a} for k, a in enumerate(given)],
        }
        for n, given in answers.items()
    ]
    (folder / "question_answers.json").write_text(json.dumps(images))
    about = [{"image_id": number, "coco_id": coco} for number, coco in {1: 0, 2: 100, 3: None, 4: None}.items()]
    (folder / "image_data.json").write_text(json.dumps(about))
    return folder


def extracted(source, out, backbone):
    mutan_jax.extract(mutan_jax.prepare("visual_genome", source, out).folder, backbone=backbone, size=toy.SIZE)
    return Dataset(out)


def test_visual_genome_adds_known_answers_about_photos_that_are_not_held_out(genome, data, backbone, mutan, tmp_path):
    extra = extracted(genome, tmp_path / "genome", backbone)
    assert extra.counts == {"train": 5}
    assert extra.split("train")["answer"].to_pylist() == ["red", "2", "dog", "green", "blue"]

    def task(**overrides):
        return toy.training("tiny_vqa", [data, extra.folder], QUICK | {"batch_size": 50} | overrides)

    default = task()
    vocabulary, batch = default.spec.vocabulary, default.batch(0)
    assert (default.examples, len(vocabulary.answers), "hue2" in vocabulary.words) == (48 + 2, 5, False)
    for word, color, original in [("hue1", "red", 0), ("hue3", "blue", 2)]:
        (row,) = np.flatnonzero((batch["tokens"] == vocabulary.word_ids[word]).any(axis=1))
        assert vocabulary.answers[batch["labels"][row, 0]] == color
        np.testing.assert_allclose(batch["features"][row], np.load(data / "features/pooled-00000.npy")[original], 1e-2)
    assert (task(splits="train+val").examples, task(extra={"held_out_photos": "keep"}).examples) == (63 + 3, 48 + 3)

    train = "train", "--config", "tiny_vqa", "--data", data, "--workdir", tmp_path / "run", "--config.steps=1"
    assert "Add --data MORE" in mutan(*train, "--config.extra.required=true", status=2).err
    assert "Dropped 1 questions" in mutan(*train, "--data", extra.folder).err
    assert "not those it was trained on" in mutan(*train, status=2).err


def test_visual_genome_is_refused_where_a_leak_cannot_be_ruled_out(genome, data, backbone, copy_of, tmp_path):
    ((source := copy_of(genome)) / "image_data.json").unlink()
    with pytest.raises(UserError, match=r"without image_data\.json"):
        mutan_jax.train("tiny_vqa", [data, extracted(source, tmp_path / "genome", backbone).folder], tmp_path / "run")


def test_words_and_answers_carry_over_by_name_and_new_ones_are_added(run, data):
    earlier = mutan_jax.load(run)
    config = load_config("tiny_vqa", {"splits": "train+val"})
    task = toy.training(config, data, parent=Parent("run", earlier.spec, earlier.variables))
    before, now = earlier.vocabulary, task.spec.vocabulary
    assert (set(now.words) - set(before.words), set(now.answers) - set(before.answers)) == ({"zebra"}, {"striped"})
    assert now.answers[:5] != before.answers
    features = np.random.default_rng(0).normal(size=(1, *earlier.spec.shape)).astype(np.float16)
    batch = {"tokens": now.encode(["is the wall red"], 26), "features": features}
    logits = jax.jit(task.spec.apply)(task.init(jax.random.key(5)), batch).logits[0]
    expected = earlier.ask(features[0], "is the wall red").logits
    np.testing.assert_allclose([logits[now.answers.index(answer)] for answer in before.answers], expected, atol=1e-4)


def test_mcbs_hashes_are_saved_with_the_run_and_never_trained(data, tmp_path):
    config = load_config("tiny_vqa", QUICK | {"model.fusion": {"kind": "mcb", "size": 64}})
    mutan_jax.train(config, data, tmp_path)
    first = toy.training(config, data).init(jax.random.split(jax.random.key(0))[0])["constants"]
    assert set(first) == {"fusion", "normalization"}
    np.testing.assert_equal(*jax.device_get([mutan_jax.load(tmp_path).variables["constants"], first]))


PLUGIN = f"""
import flax.linen as nn
from mutan_jax import load_config
from mutan_jax.fusion import register

class Gated(nn.Module):
    outputs: int
    shift: float = 0.0

    @nn.compact
    def __call__(self, q, v, keys=None):
        return nn.Dense(self.outputs)(q) * nn.sigmoid(nn.Dense(self.outputs)(v) + self.shift)

register("gated", Gated)

def get_config():
    return load_config("tiny_vqa", {QUICK} | {{"model.fusion.kind": "gated"}})
"""


def test_a_module_of_ones_own_trains_from_a_config_file_and_its_code_runs_only_when_given(data, mutan, tmp_path):
    (file := tmp_path / "gated.py").write_text(PLUGIN)
    try:
        mutan(
            "train", "--config", file, "--data", data, "--workdir", tmp_path / "run", "--config.model.fusion.shift=-1"
        )
        del FUSIONS["gated"]
        assert "--plugin FILE" in mutan("evaluate", tmp_path / "run", status=2).err
        report = json.loads(mutan("evaluate", tmp_path / "run", "--plugin", file, "--json").out)
        assert curve(tmp_path / "run", "val_accuracy") == [(8, report["accuracy"])]
        assert mutan_jax.load(tmp_path / "run").model.fusion.shift == -1
    finally:
        FUSIONS.pop("gated", None)
