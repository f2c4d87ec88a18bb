"""The package as users install it, outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import zipfile

import jax
import numpy as np
import pytest

import mutan_jax
from mutan_jax.config import presets
from tests.toy import ROOT


def call(*command, cwd=None):
    as_a_user = os.environ | {"XLA_FLAGS": "", "PYTHONPATH": ""}
    finished = subprocess.run(command, cwd=cwd, env=as_a_user, capture_output=True, text=True)
    assert not finished.returncode, finished.stderr
    return finished


def environment(folder, *requirements):
    call(sys.executable, "-m", "venv", folder / "venv")
    call(folder / "venv/bin/pip", "install", *requirements)
    return folder / "venv/bin"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    for name in call("git", "ls-files", cwd=ROOT).stdout.splitlines():
        (folder / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / "source" / name)
    call(environment(folder, "pip") / "pip", "wheel", "--no-deps", folder / "source", "--wheel-dir", folder)
    return next(folder.glob("*.whl"))


def test_help_imports_nothing_heavy():
    imported = call(sys.executable, "-X", "importtime", "-m", "mutan_jax", "--help").stderr
    assert "mutan_jax.cli" in imported
    assert not re.search(r"\b(jax|numpy|tensorflow)\b", imported)


@pytest.mark.slow
def test_the_wheel_holds_every_file_of_the_package(wheel):
    tracked = call("git", "ls-files", "mutan_jax", "configs", cwd=ROOT).stdout.split()
    assert {re.sub("^configs", "mutan_jax/configs", name) for name in tracked} <= set(zipfile.ZipFile(wheel).namelist())


@pytest.mark.slow
@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_package_finds_every_preset_and_runs_the_demo(way, wheel, tmp_path):
    programs = environment(tmp_path, wheel if way == "wheel" else f"git+{ROOT.as_uri()}")
    loads = "from mutan_jax.config import *; print(*sorted(name for name in presets() if load_config(name)))"
    assert call(programs / "python", "-c", loads, cwd=tmp_path).stdout.split() == sorted(presets())
    finished = call(programs / "mutan", "demo", cwd=tmp_path)
    assert float(re.match(r"Test accuracy: ([\d.]+)%", finished.stdout)[1]) >= 99
    assert not re.search(r"(?i)absl|warning|tensorflow|starvation", finished.stderr), finished.stderr
    shutil.rmtree(tmp_path)


@pytest.mark.slow
def test_an_export_runs_where_there_is_only_jax(run, tmp_path):
    mutan_jax.export(run, tmp_path / "exports/mutan")
    run, features = mutan_jax.load(run), np.random.default_rng(0).normal(size=(2, 2, 32)).astype(np.float16)
    np.save(tmp_path / "features.npy", features)
    programs = environment(tmp_path, f"jax=={jax.__version__}", "flatbuffers")
    example = re.findall(r"```python\n(.*?)```", (ROOT / "docs/sharing.md").read_text(), re.DOTALL)[-1]
    call(programs / "python", "-c", example + "np.save('logits.npy', logits)", cwd=tmp_path)
    expected = run.ask(features, "What color is the wall?").logits
    np.testing.assert_allclose(np.load(tmp_path / "logits.npy")[0], expected, atol=1e-4)
