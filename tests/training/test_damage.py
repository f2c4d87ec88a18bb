"""Lost or cut files and a loss that blows up: each ends in one message, and never in a wrong result."""

import json
import shutil
import subprocess
import sys
import threading

import jax
import numpy as np
import pytest

import mutan_jax
from mutan_jax import UserError
from mutan_jax.data.pipeline import feed
from mutan_jax.tasks.vqa.training import VqaTraining
from tests import toy
from tests.jobs import command, curve, environment, latest, train_command

# After a failed read, TensorStore reports the other reads to an event loop that Orbax has closed.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")

SHORT = {"steps": 12, "log_every": 1, "checkpoint_every": 3, "evaluate_every": 4, "patience": 0, "model.glimpses": 0}
SHORT |= {"model.encoder.kind": "bag"}


def training(data, folder, overrides=None):
    return train_command("tiny_vqa", data, folder, SHORT | (overrides or {}))[2:]


def program(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], env=environment(1), capture_output=True, text=True)


def cut(file, share=0.5):
    file.write_bytes(file.read_bytes()[: int(file.stat().st_size * share)])


def weights(folder, step=None):
    return jax.device_get(mutan_jax.load(folder, step=step).variables)


@pytest.fixture(scope="module")
def whole(data, tmp_path_factory):
    """Its best step is 4, and its latest 12."""
    scores = iter([30, 20, 10])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(VqaTraining, "validate", lambda *_: {"accuracy": next(scores)})
        mutan_jax.train("tiny_vqa", data, folder := tmp_path_factory.mktemp("whole"), SHORT)
    return folder


@pytest.mark.parametrize("deleted", ["checkpoints/best", "checkpoints/best/4"])
def test_the_latest_weights_never_stand_in_for_deleted_best_ones(deleted, whole, data, copy_of, mutan, tmp_path):
    folder = copy_of(whole)
    shutil.rmtree(folder / deleted)
    for arguments in (
        ["evaluate", folder],
        ["inspect", folder],
        ["export", folder, "--out", tmp_path / "export"],
        [*training(data, tmp_path / "tuned"), "--init-from", folder],
        training(data, folder),
        training(data, folder, {"steps": 16}),
    ):
        message = mutan(*arguments, status=2).err
        assert f"{folder}/checkpoints/best is missing or empty" in message
        assert "--step 12" in message
    mutan("export", folder, "--step", 12, "--out", tmp_path / "export")
    np.testing.assert_equal(weights(tmp_path / "export"), latest(whole)[1]["variables"])
    (folder / "metrics.jsonl").unlink()
    assert "checkpoints/best is missing or empty" in mutan("evaluate", folder, status=2).err


def test_a_run_that_was_stopped_before_its_first_validation_loads_its_latest(data, tmp_path, mutan, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(VqaTraining, "validate", interrupted)
    mutan(*training(data, tmp_path), status=130)
    assert mutan_jax.load(tmp_path).step == 4


@pytest.mark.parametrize("deleted", ["checkpoints/latest/12", "checkpoints"])
def test_training_never_starts_over_a_run_whose_latest_was_deleted(deleted, whole, data, copy_of, mutan):
    folder = copy_of(whole)
    shutil.rmtree(folder / deleted)
    before = toy.contents(folder)
    assert f"{folder}/checkpoints/latest is missing or empty" in mutan(*training(data, folder), status=2).err
    assert toy.contents(folder) == before
    if deleted == "checkpoints":
        assert f"{folder}/checkpoints" in mutan("evaluate", folder, status=2).err
    else:
        assert mutan_jax.load(folder).step == 4


def test_a_run_that_validates_nothing_does_without_its_kept_weights(data, tmp_path, mutan):
    settings = {"splits": "train+val", "patience": 1}
    mutan(*training(data, tmp_path, settings | {"steps": 6}))
    shutil.rmtree(tmp_path / "checkpoints/kept")
    assert mutan_jax.load(tmp_path).step == 6
    mutan(*training(data, tmp_path, settings))
    assert mutan_jax.load(tmp_path).step == 12
    shutil.rmtree(tmp_path / "checkpoints/latest")
    assert "checkpoints/latest is missing or empty" in mutan(*training(data, tmp_path, settings), status=2).err


@pytest.mark.parametrize(
    "share", [0.5, pytest.param(0, marks=pytest.mark.slow), pytest.param(None, marks=pytest.mark.slow)]
)
def test_any_file_of_the_best_checkpoint_is_either_not_needed_or_reported(share, whole, copy_of):
    folder, expected, messages = copy_of(whole), weights(whole), []
    for file in [file for file in (folder / "checkpoints/best").rglob("*") if file.is_file()]:
        content = file.read_bytes()
        file.unlink() if share is None else cut(file, share)
        try:
            np.testing.assert_equal(weights(folder), expected)
        except UserError as error:
            messages.append(str(error))
        file.write_bytes(content)
    assert messages
    assert all(f"{folder}/checkpoints/best/4 is damaged" in each and "--step 12" in each for each in messages)


@pytest.mark.parametrize(
    ("step", "files", "other"),
    [
        ("best/4", "_CHECKPOINT_METADATA", 12),
        ("best/4", "variables/_METADATA", 12),
        ("best/4", "variables/ocdbt.process_0/d/*", 12),
        ("latest/12", "optimizer_state/manifest.ocdbt", 4),
    ],
)
def test_training_does_not_go_on_from_a_cut_checkpoint(step, files, other, whole, data, copy_of, mutan):
    folder = copy_of(whole)
    for file in (folder / "checkpoints" / step).glob(files):
        cut(file)
    message = mutan(*training(data, folder, {"steps": 13}), status=2).err
    assert f"{folder}/checkpoints/{step} is damaged" in message
    assert f"--step {other}" in message
    np.testing.assert_equal(weights(folder, other), weights(whole, other))


def test_the_program_prints_one_line_about_a_cut_checkpoint(whole, copy_of):
    folder = copy_of(whole)
    (file,) = folder.glob("checkpoints/best/4/variables/d/*")
    cut(file)
    finished = program(*command("inspect", folder))
    assert finished.returncode == 2
    (line,) = finished.stderr.splitlines()
    assert line.startswith(f"mutan: {folder}/checkpoints/best/")
    assert file.name in line


@pytest.mark.parametrize("error", [UserError("A shard was cut."), KeyError("row")])
def test_the_feed_raises_a_batchs_own_error_at_its_step(error):
    def batch_at(step):
        if step == 3:
            raise error
        return {"step": np.array(step)}

    batches = feed(batch_at, 1, 9)
    assert [next(batches)["step"] for _ in range(2)] == [1, 2]
    with pytest.raises(type(error)) as raised:
        next(batches)
    assert raised.value is error


def test_the_feed_reads_four_batches_ahead():
    read = [threading.Event() for _ in range(9)]
    batches = feed(lambda step: read[step].set() or {"step": np.array(step)}, 0, 9)
    next(batches)
    assert read[4].wait(20)


def test_tensorflow_logs_nothing_though_jax_was_imported_first():
    lines = "import os; os.environ.pop('TF_CPP_MIN_LOG_LEVEL'); import jax; from mutan_jax.data.tensorflow import tf"
    failing_kernel = "\ntry: tf.io.decode_raw(tf.io.read_file('absent'), tf.uint8)\nexcept tf.errors.OpError: pass"
    finished = program("-c", lines + failing_kernel)
    assert (finished.returncode, finished.stderr) == (0, "")


@pytest.mark.slow
def test_a_batch_that_waits_through_a_long_validation_is_not_called_starvation():
    lines = "import time, jax, numpy, tensorflow; from mutan_jax.data.pipeline import feed"
    waiting = "; batches = feed(lambda step: {'x': numpy.ones(1)}, 0, 9); next(batches); time.sleep(32); list(batches)"
    finished = program("-c", lines + waiting)
    assert finished.returncode == 0
    assert "STARVATION" not in finished.stderr


@pytest.mark.parametrize("steps", [1, 12])
def test_a_loss_that_blows_up_stops_the_run_even_in_its_last_step(steps, data, tmp_path, mutan):
    message = mutan(*training(data, tmp_path, {"steps": steps, "optimizer.learning_rate": 1e6}), status=2).err
    assert "The loss has blown up to " in message
    assert "Nothing was saved" in message


def test_weights_that_blow_up_after_a_resume_never_replace_a_checkpoint(whole, data, copy_of, mutan):
    folder = copy_of(whole)
    manifest = json.loads((folder / "run.json").read_text())
    manifest["config"]["optimizer"]["learning_rate"] = 1e6
    (folder / "run.json").write_text(json.dumps(manifest))
    settings = {"steps": 16, "checkpoint_every": 1, "optimizer.learning_rate": 1e6}
    assert "The checkpoint of step 12 is intact" in mutan(*training(data, folder, settings), status=2).err
    np.testing.assert_equal(latest(folder), latest(whole))


def test_a_loss_that_is_large_by_its_nature_trains_on(captioned, tmp_path):
    settings = {"steps": 2, "batch_size": 512, "loss.kind": "hinge", "loss.margin": 2e3}
    mutan_jax.train("tiny_retrieval", captioned, tmp_path, settings)
    assert curve(tmp_path)[0][1] > 1e6
