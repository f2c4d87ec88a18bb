"""However and whenever a job is stopped, repeating its command ends as if it never was."""

import random
import shutil
import signal
import time

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

import mutan_jax
from mutan_jax.tasks.vqa.training import VqaTraining
from mutan_jax.training.checkpoints import Checkpoint
from tests.jobs import Job, curve, latest, train_command

SHORT = {"steps": 12, "log_every": 1, "checkpoint_every": 3, "evaluate_every": 4, "patience": 0}
HEARTBEAT = 10


def logged_steps(folder):
    return (folder / "metrics.jsonl").read_text().count('"loss"') if (folder / "metrics.jsonl").exists() else 0


def drafts(folder):
    return set(folder.glob("checkpoints/*/*tmp*"))


def wait_for(condition, job):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        assert all(process.poll() is None for process in job.processes), job.printed("err")
        time.sleep(0.002)


def stop_at_a_random_moment(job, folder, how, during_a_save, draw):
    """Signals one host, a few steps on from where the job started. Returns whether a save was then unfinished."""
    target, earlier = logged_steps(folder) + draw.randint(1, 4), drafts(folder)
    wait_for(lambda: logged_steps(folder) >= target, job)
    if during_a_save:
        wait_for(lambda: drafts(folder) - earlier, job)
    else:
        time.sleep(draw.uniform(0, 0.1))
    draw.choice(job.processes).send_signal(how)
    return bool(drafts(folder) - earlier)


def outcome(folder):
    best = mutan_jax.load(folder)
    curves = [curve(folder, name) for name in ("loss", "val_accuracy", "val_recall_sum")]
    return curves, latest(folder), best.step, jax.device_get(best.variables)


KILL, TERM = signal.SIGKILL, signal.SIGTERM


@pytest.mark.parametrize(
    ("preset", "mode", "hosts", "signals"),
    [
        ("tiny_vqa", "jit", 1, [KILL, TERM]),
        *(
            pytest.param(*layout, [how] * 20, marks=pytest.mark.slow, id=f"{layout}-{how.name}")
            for layout in [("tiny_vqa", "jit", 2), ("tiny_retrieval", "fsdp", 2)]
            for how in (KILL, TERM)
        ),
    ],
)
def test_a_job_that_is_killed_again_and_again_ends_bit_for_bit_as_a_whole_one(
    preset, mode, hosts, signals, data, captioned, tmp_path
):
    steps = 20 * len(signals) + 10
    settings = SHORT | {"steps": steps, "parallel": mode, "checkpoint_every": 5, "evaluate_every": 10}
    settings["features_gb"] = (2400 if preset == "tiny_vqa" else 700) / 1e9  # No device holds all the images.
    whole, stopped, draw, in_saves = tmp_path / "whole", tmp_path / "stopped", random.Random(0), 0

    def job_in(folder):
        command = train_command(preset, data if preset == "tiny_vqa" else captioned, folder, settings)
        return Job(*[command + ["--heartbeat-timeout", HEARTBEAT] * (hosts > 1)] * hosts)

    with job_in(whole) as job:
        job.succeed()
    for turn, how in enumerate(signals):
        with job_in(stopped) as job:
            in_saves += stop_at_a_random_moment(job, stopped, how, turn % 2 == 0, draw)
            statuses = job.statuses(timeout=6 * HEARTBEAT)
            if how == TERM:
                assert statuses == [75] * hosts, job.printed("err")
                assert Checkpoint(stopped, "latest").step == logged_steps(stopped)
            else:
                assert not {0, 2} & set(statuses), job.printed("err")  # A launcher would not try again.
    with job_in(stopped) as job:
        job.succeed()
    assert in_saves
    assert [step for step, _ in curve(stopped)] == list(range(1, steps + 1))
    np.testing.assert_equal(outcome(stopped), outcome(whole))
    assert not drafts(stopped)


@pytest.fixture(scope="module")
def whole(data, tmp_path_factory):
    mutan_jax.train("tiny_vqa", data, folder := tmp_path_factory.mktemp("whole"), SHORT)
    return folder


def test_sigterm_saves_a_single_process_between_two_checkpoints(data, whole, tmp_path, monkeypatch):
    validate, before = VqaTraining.validate, signal.getsignal(TERM)
    with monkeypatch.context() as patch:
        patch.setattr(VqaTraining, "validate", lambda *arguments: signal.raise_signal(TERM) or validate(*arguments))
        with pytest.raises(SystemExit, match="75"):
            mutan_jax.train("tiny_vqa", data, tmp_path, SHORT)
    assert (latest(tmp_path)[0], signal.getsignal(TERM)) == (5, before)
    mutan_jax.train("tiny_vqa", data, tmp_path, SHORT)
    np.testing.assert_equal(outcome(tmp_path), outcome(whole))


def test_best_weights_that_were_logged_but_never_written_are_made_up_for(data, tmp_path):
    mutan_jax.train("tiny_vqa", data, tmp_path, SHORT | {"steps": 4})
    lines = (tmp_path / "metrics.jsonl").read_bytes()
    shutil.rmtree(tmp_path / "checkpoints/best/4")
    mutan_jax.train("tiny_vqa", data, tmp_path, SHORT | {"steps": 4})
    best = Checkpoint(tmp_path, "best")
    assert [(best.step, best.score())] == curve(tmp_path, "val_accuracy")
    assert (tmp_path / "metrics.jsonl").read_bytes() == lines


def test_training_goes_on_while_a_checkpoint_is_written(data, whole, tmp_path, monkeypatch):
    finalize, overtaken = ocp.StandardCheckpointHandler.finalize, []

    def held_back(*arguments):
        deadline = time.monotonic() + 20
        while logged_steps(tmp_path) < 4 and time.monotonic() < deadline:
            time.sleep(0.01)
        overtaken.append(logged_steps(tmp_path) >= 4)
        return finalize(*arguments)

    monkeypatch.setattr(ocp.StandardCheckpointHandler, "finalize", held_back)
    mutan_jax.train("tiny_vqa", data, tmp_path, SHORT)
    assert set(overtaken) == {True}
    np.testing.assert_equal(outcome(tmp_path), outcome(whole))
