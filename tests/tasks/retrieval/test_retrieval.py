"""Training matchers, and evaluating them alone and together."""

import json

import numpy as np
import pytest

import mutan_jax
from mutan_jax.data.dataset import Dataset
from mutan_jax.metrics import recall
from mutan_jax.tasks.retrieval import ranking

PERFECT = {"r1": 100, "r5": 100, "r10": 100, "median_rank": 1}


def owners_in(data, split):
    names = Dataset(data).split(split)["image"].to_pylist()
    return np.array([list(dict.fromkeys(names)).index(name) for name in names])


@pytest.fixture(scope="module")
def mcnn_run(tmp_path_factory, captioned):
    folder = tmp_path_factory.mktemp("mcnn_run")
    sizes = {f"model.matcher.{name}_size": 16 for name in ("image", "conv1", "conv2", "conv3", "hidden")}
    changes = {"steps": 150, "batch_size": 16, "loss.negatives": 5, "loss.similar": 2, "loss.kind": "hinge"}
    changes |= {"optimizer.learning_rate": 0.01, "model.matcher.image_dropout": 0, "text.max_words": 12}
    mutan_jax.train("mcnn_wd", captioned, folder, sizes | changes)
    return folder


def test_a_matcher_learns_the_colours_from_the_training_split_alone(matcher_run, mutan):
    report = json.loads(mutan("evaluate", matcher_run, "--split", "test", "--json").out)
    assert report == {"sentence_retrieval": PERFECT, "image_retrieval": PERFECT, "images": 6, "captions": 12}
    words = set(mutan_jax.load(matcher_run).vocabulary.words)
    assert words & {"trainword", "devword", "testword"} == {"trainword"}


def test_an_mcnn_learns_them_too(mcnn_run):
    assert mutan_jax.evaluate(mcnn_run, split="test")["image_retrieval"]["r1"] >= 75  # Chance is 17.


def test_the_tile_changes_scores_by_rounding_and_identical_captions_not_at_all(mcnn_run, captioned):
    run = mutan_jax.load(mcnn_run)
    whole, tiled = run.scores(split="train"), run.scores(split="train", tile=5)
    dataset = Dataset(captioned)
    inputs = run.spec.inputs(dataset.split("train"), run.store(dataset))
    direct = run.model.apply(run.variables, inputs.tokens, inputs.store.gather(np.arange(24)))
    np.testing.assert_allclose([whole, tiled], [direct, direct], atol=1e-4)
    assert len(np.unique(tiled, axis=0)) == len(set(dataset.split("train")["caption"].to_pylist())) == 18


def test_an_ensemble_ranks_by_the_sum_whether_or_not_the_matrix_is_kept(
    matcher_run, mcnn_run, captioned, mutan, monkeypatch
):
    first, second = (mutan_jax.load(run).scores(split="train") for run in (matcher_run, mcnn_run))
    expected = recall(first + second, owners_in(captioned, "train")) | {"images": 24, "captions": 48}
    expected |= {"seen": {"images": 24, "count": 48}, "unseen": {"images": 0, "count": 0}}
    assert json.loads(mutan("evaluate", matcher_run, mcnn_run, "--split", "train", "--json").out) == expected
    monkeypatch.setattr(ranking, "_SCORES_KEPT", 0)
    monkeypatch.setattr(ranking, "_BLOCK_ROWS", 7)
    assert mutan_jax.evaluate(matcher_run, mcnn_run, split="train") == expected


def test_folds_are_runs_of_images_with_their_own_captions(matcher_run, captioned, monkeypatch):
    monkeypatch.setattr(ranking, "FOLD_IMAGES", 9)
    run, owners = mutan_jax.load(matcher_run), owners_in(captioned, "train")
    scores, report = run.scores(split="train"), run.evaluate(split="train")
    folds = [recall(scores[owners // 9 == k, 9 * k : 9 * k + 9], owners[owners // 9 == k] % 9) for k in range(2)]
    means = {way: {key: (folds[0][way][key] + folds[1][way][key]) / 2 for key in PERFECT} for way in folds[0]}
    assert report["mean_over_folds_of_9"] == means | {"folds": 2}
    assert report["image_retrieval"] == recall(scores, owners)["image_retrieval"] != means["image_retrieval"]


def test_the_printed_table_labels_the_folds(matcher_run, mutan, monkeypatch):
    ways = {"sentence_retrieval": PERFECT, "image_retrieval": PERFECT | {"r1": 12.34, "median_rank": 2.5}}
    report = ways | {"images": 5000, "captions": 25000, "mean_over_folds_of_1000": ways | {"folds": 5}}
    monkeypatch.setattr("mutan_jax.tasks.retrieval.spec.recall_report", lambda *_: report)
    lines = mutan("evaluate", matcher_run).out.splitlines()
    assert lines[::4] == ["All 5,000 images and 25,000 captions", "Mean over 5 folds of 1,000 images"]
    assert lines[3].split() == ["image", "retrieval", "12.3", "100.0", "100.0", "2.5"]


def test_the_tasks_are_not_mixed_up(matcher_run, mcnn_run, run, data, captioned, mutan, tmp_path):
    for arguments, message in [
        (["train", "--config", "tiny_vqa", "--data", captioned, "--workdir", tmp_path], "holds captions"),
        (["evaluate", matcher_run, "--data", data], "holds questions"),
        (["evaluate", matcher_run, run], "is a vqa run"),
        (["evaluate", matcher_run, "--rules", "2016"], "is a retrieval run"),
        (["ask", matcher_run, "a.jpg", "Why?"], "is a retrieval run"),
        (["search", run, "--text", "red"], "is a vqa run"),
    ]:
        assert message in mutan(*arguments, status=2).err
    with pytest.raises(mutan_jax.UserError, match="has no embeddings"):
        mutan_jax.load(mcnn_run).embed_texts(["red"])
