"""Sweeps as a paper needs them: stacked runs, folds, and a table with intervals."""

import csv
import json
import shutil

import numpy as np
import pytest

import mutan_jax
from mutan_jax.analysis import sweep_tables
from mutan_jax.analysis.comparison import bootstrap_interval
from mutan_jax.data.dataset import Dataset
from mutan_jax.errors import UserError
from mutan_jax.features.store import FeatureStore
from mutan_jax.grid import Sweep, Variant, grid
from mutan_jax.runs.folds import Fold
from mutan_jax.training import stack
from mutan_jax.training.curves import read_curves
from tests import toy

SMALL = {"steps": 20, "evaluate_every": 10, "model.encoder.kind": "bag", "optimizer.schedule": "cosine"}


def curves(run):
    return [
        {key: line[key] for key in line if key not in ("examples_per_second", "input_wait", "fed_bytes")}
        for line in read_curves(run)
    ]


@pytest.mark.parametrize(("preset", "on_cpu"), [("tiny_vqa", True), ("tiny_retrieval", False)], ids=["map", "vmap"])
def test_each_run_of_a_stack_is_its_lone_run(preset, on_cpu, data, captioned, tmp_path, monkeypatch):
    monkeypatch.setattr(stack, "for_cpu", lambda: on_cpu)
    monkeypatch.setattr("mutan_jax.analysis.sweep_jobs.train", None)  # None may be trained alone.
    folder = data if preset == "tiny_vqa" else captioned
    plan = grid(mutan_jax.load_config(preset, SMALL), {"optimizer.learning_rate": [1e-3, 1e-2]}, seeds=2)
    rows = mutan_jax.sweep(plan, folder, tmp_path / "sweep")
    (stacked,) = (tmp_path / "sweep").glob("*0_01-*/seed1")
    changes = SMALL | {"seed": 1, "optimizer.learning_rate": 1e-2}
    mutan_jax.train(preset, folder, tmp_path / "alone", changes)
    assert curves(stacked) == [pytest.approx(line, rel=1e-4) for line in curves(tmp_path / "alone")]
    run = mutan_jax.load(stacked)
    assert rows[1]["scores"][1] == pytest.approx(run.spec.main_score(run.evaluate()))
    assert rows[1]["difference"] == pytest.approx(rows[1]["mean"] - rows[0]["mean"])
    for each in (stacked, tmp_path / "alone"):  # It is an ordinary run, which goes on.
        mutan_jax.train(preset, folder, each, changes | {"steps": 30})
    assert curves(stacked)[-2:] == [pytest.approx(line, rel=1e-4) for line in curves(tmp_path / "alone")[-2:]]


def test_folds_deal_each_photo_of_train_and_val_once_and_keep_twins_together(prepared, source, backbone, copy_of):
    photos, data = copy_of(source), copy_of(prepared)
    twins = [toy.photo(photos, n, "train2014") for n in range(4)]
    for twin in twins[1:]:
        shutil.copy(twins[0], twin)
    mutan_jax.extract(data, photos, backbone, toy.SIZE, pooled=True)
    whole = Dataset(data)
    folds = [Fold(whole, FeatureStore(whole.features_folder, "pooled"), n, 3) for n in range(3)]
    assert sorted(image for fold in folds for image in fold.images("val")) == sorted(whole.images("train", "val"))
    for fold in folds:
        assert sorted(fold.images("train") + fold.images("val")) == sorted(whole.images("train", "val"))
        assert len({f"train2014/{twin.name}" in fold.images("val") for twin in twins}) == 1
        assert fold.split("test") == whole.split("test")


def test_a_cross_validated_score_is_over_all_the_folds(data, tmp_path, mutan):
    options = "--config", "tiny_vqa", "--data", data, "--workdir", tmp_path, "--seeds", 1, "--folds", 2
    assert "Give it no --split" in mutan("sweep", *options, "--split", "test", status=2).err
    mutan("sweep", *options, "--config.steps=3", "--config.model.encoder.kind=bag", "--config.splits=train+val")
    reports = [mutan_jax.evaluate(run) for run in sorted(tmp_path.glob("*/seed0-fold?of2"))]
    counts = [report["count"] for report in reports]
    assert sum(counts) == 2 * (24 + 7) + 1
    (row,) = json.loads((tmp_path / "results.json").read_text())
    assert row["mean"] == pytest.approx(np.average([report["accuracy"] for report in reports], weights=counts))
    assert row["by_type"].keys() == {"yes/no", "other"}
    assert row["flops"] > 2 * (row["parameters"] - 1000) > 0 < row["step_ms"]


def test_tied_keys_move_together():
    plan = grid("tiny_vqa", {("model.fusion.q_size", "model.fusion.v_size"): [4, (6, 8)]})
    assert [(each.x, each.config.model.fusion.q_size, each.config.model.fusion.v_size) for each in plan.variants] == [
        (4, 4, 4),
        ("6/8", 6, 8),
    ]


def test_an_interval_also_covers_the_luck_of_the_seeds():
    counts, steady = np.ones(50, int), np.full((3, 50), 10.0)
    assert bootstrap_interval(steady, 0 * steady, counts) == (10, 10)
    assert bootstrap_interval(steady * [[0], [1], [2]], 0 * steady, counts) == (0, 20)


def test_a_name_stays_text_in_each_table(data, tmp_path):
    row = {"parameters": 1, "flops": 2, "step_ms": 3, "mean": 4, "deviation": None, "scores": [4], "seeds": 1}
    row |= {
        "name": "=1+1 \\input{x}_50% & |",
        "by_type": {"@a": 1},
        "difference": -1.5,
        "interval": [-2, 0],
        "is_baseline": True,
    }
    assert list(csv.reader(sweep_tables.as_csv([row]).decode().splitlines()))[1][::6] == ["'" + row["name"], "-1.5"]
    assert r"=1+1 \textbackslash{}input\{x\}\_50\% \& \textbar{} & 1 &" in sweep_tables.latex([row])
    with pytest.raises(UserError, match="Unknown baseline 'b'"):
        mutan_jax.sweep(Sweep([Variant("a", mutan_jax.load_config("tiny_vqa"))]), data, tmp_path, baseline="b")
