"""Whole journeys, through the installed program."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests import toy

LAUNCHER = toy.ROOT / "launch/one_host.sh"
AS_A_USER = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "XLA_FLAGS": ""}


@pytest.mark.slow
def test_the_launcher_goes_from_a_download_to_an_accuracy(source, backbone, tmp_path):
    arguments = "vqa", source, tmp_path / "my data", "tiny_vqa", tmp_path / "my run", "--config.model.encoder.kind=bag"
    settings = {"EXTRACT": f"--backbone {backbone} --size {toy.SIZE}"}
    finished = subprocess.run(
        [LAUNCHER, *arguments], env=os.environ | AS_A_USER | settings, capture_output=True, text=True
    )
    assert finished.stdout.startswith(" 93.33%  all 15 questions\n"), finished.stderr
    assert not re.search(r"(?i)absl|warning|tensorflow", finished.stderr)


@pytest.mark.slow
def test_the_demo_reaches_99_percent(mutan, tmp_path):
    printed = mutan("demo", "--workdir", tmp_path).out
    assert float(re.match(r"Test accuracy: ([\d.]+)% of 9,673", printed)[1]) >= 99
    assert (tmp_path / "attention.png").is_file()


@pytest.mark.slow
def test_the_retrieval_demo_finds_the_scene_that_it_asks_for(mutan, tmp_path):
    lines = mutan("demo", "--task", "retrieval", "--workdir", tmp_path).out.splitlines()
    assert min(map(float, re.findall(r"([\d.]+)%", lines[0]))) >= 90
    assert lines[2].endswith("three_yellow_triangle_on_black.png")


@pytest.mark.slow
@toy.needs_shared
def test_real_coco_files_go_through_every_command(mutan, tmp_path):
    source, data, run = toy.SHARED / "data/coco_mini", tmp_path / "data", tmp_path / "run"
    mutan("prepare", "coco", source, "--out", data)
    mutan("extract", data, "--backbone", "timm/resnet18.a1_in1k", "--size", 128, "--pooled")
    mutan("train", "--config", "tiny_retrieval", "--data", data, "--workdir", run, "--config.text.vectors=cca")
    report = json.loads(mutan("evaluate", run, "--json").out)
    assert (report["images"], report["captions"]) == (79, 395)
    assert report["image_retrieval"]["r10"] > 20  # Chance is 13.
    assert len(mutan("search", run, "--text", "a plane", "--gallery", source / "val2017").out.splitlines()) == 10


@pytest.mark.slow
@toy.needs_shared
def test_real_vqa_files_go_through_every_command(mutan, tmp_path):
    source, data, run, results = toy.SHARED / "data/vqa2_mini", tmp_path / "data", tmp_path / "run", tmp_path / "r.json"
    mutan("prepare", "vqa", source, "--out", data)
    mutan("extract", data, "--backbone", "timm/resnet18.a1_in1k", "--size", 128)
    mutan("train", "--config", "tiny_vqa", "--data", data, "--workdir", run, "--config.answers.targets=soft")
    report = json.loads(mutan("evaluate", run, "--json").out)
    assert report["count"] == 250
    assert report["accuracy"] > 15
    mutan("predict", run, "--split", "val", "--out", results)
    assert json.loads(mutan("score", results, source / "v2_mscoco_val2014_annotations.json", "--json").out) == report
    mutan("predict", run, "--split", "test", "--out", results)
    assert len(json.loads(results.read_text())) == 262
    reply = json.loads(mutan("ask", run, toy.photo(source, 42), "Is there a dog?", "--json").out)
    assert reply["answer"] in ("yes", "no")
