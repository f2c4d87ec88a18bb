"""`mutan analyze` and `mutan sweep`."""

import json
import re
import statistics

import jax
import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

import mutan_jax
from mutan_jax import UserError
from mutan_jax.analysis.comparison import bootstrap_interval
from mutan_jax.analysis.figures import draw_ranks
from mutan_jax.config import presets, run_file
from mutan_jax.grid import Sweep, Variant
from mutan_jax.runs.record import RunRecord
from tests import toy
from tests.fusion.test_fusion import assert_close

QUESTION = "What color is the wall?"
QUICK = {"steps": 3, "model.glimpses": 0, "model.encoder": {"kind": "bag", "size": 8}}


def with_only_rank(run, part, rank):
    """Switches the others off in the weights themselves."""
    params = jax.tree.map(np.array, run.variables["params"])
    for name in ("n", "n_bias"):
        params[part][name] *= np.eye(getattr(run.model, part).rank)[rank][:, None]
    run.variables = {**run.variables, "params": params}
    return run


@pytest.fixture
def drawn(monkeypatch):
    """The figures that are saved."""
    figures, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda self, *a, **k: figures.append(self) or save(self, *a, **k))
    return figures


def test_each_rank_is_scored_alone_by_type_of_question(run, mutan, tmp_path, drawn):
    report = json.loads(mutan("analyze", "ranks", run, "--json", "--out", tmp_path / "ranks.png").out)
    assert {kind: row["count"] for kind, row in report.items()} == {"all questions": 15, "what": 8, "is": 7}
    assert report["all questions"]["all"] == pytest.approx(mutan_jax.evaluate(run)["accuracy"])
    for rank in range(3):
        expected = with_only_rank(mutan_jax.load(run), "fusion", rank).evaluate()["per_question_type"]
        assert {kind: report[kind]["alone"][rank] for kind in expected} == pytest.approx(expected)
    assert [axes.get_title() for axes in drawn[0].axes] == ["all questions (15)", "what (8)", "is (7)"]
    assert Image.open(tmp_path / "ranks.png").format == "PNG"
    assert "Did you mean 'what'" in mutan("analyze", "ranks", run, "--types", "whats", status=2).err


def test_a_rank_that_is_switched_off_scores_and_is_drawn_apart_from_the_others(run, tmp_path, drawn):
    """In the toy run every rank alone is as good as all, which would hide any mix-up."""
    report = mutan_jax.accuracy_by_rank(with_only_rank(mutan_jax.load(run), "fusion", 1))
    together, alone = report["all questions"]["all"], report["all questions"]["alone"]
    assert alone[0] == alone[2] < alone[1] == together
    draw_ranks(report, tmp_path / "ranks.png")
    assert [bar.get_height() for bar in drawn[0].axes[0].patches] == alone
    assert list(drawn[0].axes[0].lines[0].get_ydata()) == [together] * 2


def test_each_rank_of_the_attention_looks_on_its_own(run, source, mutan, tmp_path):
    loaded = mutan_jax.load(run)
    features = 10 * np.random.default_rng(0).normal(size=loaded.spec.shape)
    maps = mutan_jax.attention_by_rank(loaded, features, QUESTION)
    assert_close(maps[1], with_only_rank(loaded, "attention", 1).ask(features, QUESTION).attention)
    assert abs(maps[0] - maps[1]).max() > 0.01
    mutan("analyze", "attention", run, toy.photo(source, 100), QUESTION, "--out", tmp_path / "maps.png")
    assert Image.open(tmp_path / "maps.png").width == 12 + 3 * 332


def test_a_truncated_run_is_whole_at_full_rank_and_can_be_compared_and_fine_tuned(run, data, mutan, tmp_path):
    values = np.array(json.loads(mutan("analyze", "spectra", run, "--json", "--out", tmp_path / "spectra.png").out))
    for rank in (3, 1):
        mutan("analyze", "truncate", run, "--rank", rank, "--out", tmp_path / str(rank))
    original, full, cut = (mutan_jax.load(folder) for folder in (run, tmp_path / "3", tmp_path / "1"))
    features = np.random.default_rng(0).normal(size=original.spec.shape)
    assert_close(*(each.ask(features, QUESTION).logits for each in (original, full)))
    assert values.shape == (32, 3)
    assert_close(mutan_jax.spectra(cut), values[:, :1])

    report = json.loads(mutan("analyze", "compare", run, cut.folder, "--json").out)
    accuracies = original.evaluate()["accuracy"], cut.evaluate()["accuracy"]
    assert (report["first"], report["second"], report["images"]) == pytest.approx((*accuracies, 7))
    assert "interval +0.00 to +0.00" in mutan("analyze", "compare", run, full.folder).out

    train = "train", "--config", cut.folder, "--data", data, "--config.steps=1", "--config.optimizer.learning_rate=1e-9"
    assert "made by `mutan analyze truncate`" in mutan(*train, "--workdir", cut.folder, status=2).err
    misfit = mutan(*train, "--init-from", run, "--workdir", tmp_path / "tuned", status=2).err
    assert "params/fusion/m is (32, 3, 32) there and (32, 1, 32) here" in misfit
    mutan(*train, "--init-from", cut.folder, "--workdir", tmp_path / "tuned")
    jax.tree.map(assert_close, mutan_jax.load(tmp_path / "tuned").variables, cut.variables)
    assert "it started from step" in mutan(*train, "--workdir", tmp_path / "tuned", status=2).err


def test_the_bootstrap_redraws_images_and_not_questions():
    values = np.random.default_rng(0).normal(size=400)
    expected = values.mean() + np.array([-1.96, 1.96]) * values.std() / 20
    for copies in (1, 9):
        interval = bootstrap_interval(copies * values[None], np.zeros((1, 400)), np.full(400, copies))
        np.testing.assert_allclose(interval, expected, atol=0.008)


def test_a_sweep_is_split_continued_and_summed_up(data, mutan, tmp_path, monkeypatch, drawn):
    (file := tmp_path / "sweep.py").write_text(
        "from mutan_jax import load_config\nfrom mutan_jax.grid import grid\n"
        f"def get_sweep(): return grid(load_config('tiny_vqa', {QUICK}), {{'model.fusion.rank': [1, 2]}}, seeds=2)"
    )
    trained, write = [], RunRecord.write
    monkeypatch.setattr(RunRecord, "write", lambda record, folder: trained.append(folder) or write(record, folder))
    command = "sweep", "--config", file, "--data", data, "--workdir", tmp_path / "out"
    assert re.search(r"\| rank=2 (\|  )+\| 0 of 2 \|", mutan(*command, "--part", "1/2").out)
    assert len(trained) == 2
    tables = [mutan(*command).out for _ in range(2)]
    assert len(trained) == len(set(trained)) == 4
    assert tables[0] == tables[1] == (tmp_path / "out/table.md").read_text()
    runs = [mutan_jax.load(folder) for folder in trained[2:]]
    assert [(run.config.model.fusion.rank, run.config.seed) for run in runs] == [(2, 0), (2, 1)]
    scores, size = [run.evaluate()["accuracy"] for run in runs], (9 + 33) * 32 + 2 * 33 * 2 * 32 + 33 * 5
    assert f"| rank=2 | {size:,} |" in tables[0]
    assert f"| {statistics.mean(scores):.2f} ± {statistics.stdev(scores):.2f} |" in tables[0].splitlines()[3]
    rows = json.loads((tmp_path / "out/results.json").read_text())
    assert drawn[-1].axes[0].lines[0].get_xydata().tolist() == [[1, rows[0]["mean"]], [2, statistics.mean(scores)]]
    assert Image.open(tmp_path / "out/figure.png").format == "PNG"
    assert "holds another experiment" in mutan(*command, "--config.batch_size=8", status=2).err


def test_a_sweep_scores_ensembles_and_takes_any_text_as_a_name(data, tmp_path):
    names = "../$a^$", "..|$a^$"
    variants = [Variant(name, mutan_jax.load_config("tiny_vqa", QUICK | {"seed": n})) for n, name in enumerate(names)]
    *members, both = mutan_jax.sweep(Sweep(variants, 1, ensembles={"both": names}), data, tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert both["mean"] == mutan_jax.evaluate(*(file.parent for file in tmp_path.rglob("run.json")))["accuracy"]
    assert both["parameters"] == sum(member["parameters"] for member in members)
    with pytest.raises(UserError, match="trains on val"):
        mutan_jax.sweep(Sweep(variants), data, tmp_path / "out", {"splits": "train+val"})
    with pytest.raises(UserError, match="no two of its rows"):
        mutan_jax.sweep(Sweep(variants * 2), data, tmp_path / "out")


def test_the_papers_sweeps_have_its_sizes():
    known = presets("mutan_jax.configs.sweeps")
    table1, figure4, figure5 = (run_file(name, known, "get_sweep") for name in ("table1", "figure4", "figure5"))
    assert [v.config.model.fusion.kind for v in table1.variants] == ["concat", "mcb", "mlb", "dense_tucker", "mutan"]
    assert (figure4.variants[0].config.model.fusion.core_size, figure4.variants[-1].config.model.fusion.size) == (
        20,
        220,
    )
    assert {v.config.model.fusion.v_size for v in figure5.variants} == {210}
