"""What docs/architecture.md says can be added with one file and one line."""

import json
import shutil

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

import mutan_jax
from mutan_jax.data import builders
from mutan_jax.data.records import QUESTIONS, Question
from mutan_jax.data.sources.source import Format, Source
from mutan_jax.features.backbones import BACKBONES
from mutan_jax.features.framing import Fit
from mutan_jax.models import ENCODERS, Encoder
from mutan_jax.tasks import TASKS
from tests import toy
from tests.jobs import curve
from tests.tasks.counting import COUNTING


def test_a_third_task_trains_resumes_evaluates_and_exports(captioned, mutan, tmp_path, monkeypatch):
    monkeypatch.setitem(TASKS, "counting", COUNTING)
    config = mutan_jax.make_config("counting", width=4, batch_size=8, log_every=5, evaluate_every=20)
    for folder, ends in {"whole": [40], "resumed": [20, 40]}.items():
        for steps in ends:
            mutan_jax.train(config, captioned, tmp_path / folder, {"steps": steps, "optimizer.learning_rate": 0.03})
    losses = curve(tmp_path / "whole")
    assert losses == curve(tmp_path / "resumed")
    assert losses[-1][1] < losses[0][1] / 2

    error = -max(score for _, score in curve(tmp_path / "resumed", "val_closeness"))
    mutan("export", tmp_path / "resumed", "--out", tmp_path / "export")
    assert mutan("evaluate", tmp_path / "export", "--data", captioned).out.split() == [f"{-error:.2f}", "closeness"]
    run, program = mutan_jax.load(tmp_path / "export"), (tmp_path / "export/model.jax").read_bytes()
    inputs = np.ones((3, run.config.text.max_words), np.int32), np.ones((3, *run.spec.shape), np.float32)
    exported = jax.export.deserialize(bytearray(program)).call(*inputs)
    np.testing.assert_allclose(exported, run.model.apply(run.variables, *inputs), rtol=1e-5)
    mutan("report", tmp_path / "resumed", "--out", tmp_path / "report.html")
    assert "Counting words" in (tmp_path / "report.html").read_text()


class MaxEncoder(Encoder):
    size: int = 8

    @nn.compact
    def __call__(self, tokens, keys=None):
        table = self.param("embedding", nn.initializers.normal(1.0), (self.words, self.size))
        return jnp.where(tokens[..., None] != 0, table[tokens], -1).max(axis=1)


class MeanColor:
    pixels_in_cache = 10_000

    def __init__(self, checkpoint, tensors, options):
        self.params, self.framing, self.settings = tensors, Fit(options["size"]), options

    def features(self, params, pixels):
        pooled = pixels.mean(axis=(1, 2)) * params["gain"]
        return {"grid": pooled[:, None, None], "pooled": pooled}


def read_photo_names(folder):
    photos = sorted(folder.glob("*.jpg"))
    answers = map(toy.color_of, range(len(photos)))
    rows = enumerate(zip(photos, answers, strict=True))
    return Source({"train": [Question(n, photo.name, "Color?", color, (color,)) for n, (photo, color) in rows]}, folder)


def test_a_new_format_backbone_and_encoder_work_together(source, tmp_path, monkeypatch):
    format = Format("PhotoNames", "Made up.", "https://example.org", QUESTIONS, "exact", read_photo_names)
    monkeypatch.setitem(builders.FORMATS, "names", format)
    monkeypatch.setitem(BACKBONES, "mean_color", MeanColor)
    monkeypatch.setitem(ENCODERS, "max", MaxEncoder)
    (backbone := tmp_path / "backbone").mkdir()
    (backbone / "config.json").write_text(json.dumps({"model_type": "mean_color"}))
    safetensors.numpy.save_file({"gain": np.full(3, 2, np.float32)}, backbone / "model.safetensors")

    data = mutan_jax.prepare("names", shutil.copytree(source / "train2014", tmp_path / "photos"), tmp_path / "data")
    mutan_jax.extract(data.folder, backbone=str(backbone), size=32)
    mutan_jax.train("tiny_vqa", data.folder, tmp_path / "run", {"model.encoder.kind": "max", "steps": 50})
    mutan_jax.export(tmp_path / "run", tmp_path / "export")
    run = mutan_jax.load(tmp_path / "export")
    assert run.features(toy.photo(source, 101)).ravel() == pytest.approx(
        2 * np.array(toy.COLORS["blue"]) / 255, abs=0.02
    )
    assert run.ask(toy.photo(source, 101), "Color?").answer == "blue"
