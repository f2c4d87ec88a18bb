import contextlib
import re
import shutil
import subprocess
import sys
import time

import jax
import numpy as np
import optax
import pytest

import mutan_jax
from mutan_jax import UserError, create_state, train_step
from mutan_jax.config import parse_config
from mutan_jax.data.tensorflow import tf
from mutan_jax.storage.writing import sole_writer
from mutan_jax.tasks.vqa.training import VqaTraining
from mutan_jax.training.checkpoints import Checkpoint
from mutan_jax.training.metric_log import MetricLog
from mutan_jax.training.parallel import ParallelStep
from tests import toy
from tests.jobs import curve, latest, train_command

SHORT = {"steps": 12, "log_every": 2, "checkpoint_every": 3, "evaluate_every": 4, "patience": 0}


def train(data, folder, **overrides):
    mutan_jax.train("tiny_vqa", data, folder, SHORT | overrides)
    return folder


def train_in_a_process(data, folder):
    command = [sys.executable, "-B", *train_command("tiny_vqa", data, folder, SHORT)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture(scope="module")
def whole(tmp_path_factory, data):
    return train(data, tmp_path_factory.mktemp("whole"))


def test_a_step_descends_the_mean_loss_of_the_valid_rows():
    def loss(variables, batch, keys):
        return {"loss": (variables["params"] - batch["x"]) ** 2}

    state = create_state({"params": np.float32(0)}, optax.sgd(0.1), jax.random.key(0))
    state, means = train_step(state, {"x": np.array([1.0, 3.0, 99.0]), "valid": np.array([True, True, False])}, loss)
    assert (state.step, means["loss"], state.variables["params"]) == (1, 5, pytest.approx(0.4))


def test_every_row_of_every_step_has_its_own_key():
    seen = []

    def loss(variables, batch, keys):
        seen.extend(map(tuple, jax.random.key_data(keys).tolist()))
        return {"loss": variables["params"] * batch["x"]}

    state = create_state({"params": np.float32(0)}, optax.sgd(0.1), jax.random.key(0))
    for _ in range(3):
        state, _ = train_step(state, {"x": np.ones(4)}, loss)
    assert len(set(seen)) == 12


@pytest.mark.parametrize(
    ("schedule", "expected"), [("constant", [2, 2, 2]), ("linear", [2, 1.5, 0]), ("cosine", [2, 1.7071, 0])]
)
def test_schedules_warm_up_and_then_take_their_shape(schedule, expected):
    overrides = {"optimizer.schedule": schedule, "optimizer.learning_rate": 2, "optimizer.warmup_steps": 10}
    rate = parse_config("tiny_vqa", overrides).optimizer.build_schedule(50, 32)
    assert [rate(step) for step in (5, 10, 20, 50)] == pytest.approx([1, *expected], abs=1e-4)


@pytest.mark.parametrize(("name", "expected"), [("adam", 3), ("sgd", 9)])
def test_the_learning_rate_follows_the_batch_size(name, expected):
    overrides = {"optimizer": {"name": name, "learning_rate": 1, "base_batch_size": 10, "warmup_steps": 0}}
    assert parse_config("mutan_att", overrides).optimizer.build_schedule(50, 90)(0) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("batch_size", "rule", "betas"),
    [(10, "rate_and_betas", (0.9, 0.999)), (90, "rate", (0.9, 0.999)), (90, "rate_and_betas", (0.85, 0.95))],
)
def test_at_a_large_batch_adam_remembers_one_epoch_of_gradients_and_three_of_their_squares(batch_size, rule, betas):
    settings = {"learning_rate": 1, "base_batch_size": 10, "batch_rule": rule}
    ours = parse_config("mutan_att", {"batch_size": batch_size, "optimizer": settings}).build_optimizer(examples=600)

    def second_update(optimizer):
        _, state = optimizer.update(np.float32(8), optimizer.init(np.float32(0)))
        return float(optimizer.update(np.float32(-1), state)[0])

    assert second_update(ours) == pytest.approx(second_update(optax.adam((batch_size / 10) ** 0.5, *betas)), rel=1e-4)


def test_a_slow_input_shows_as_waiting(data, tmp_path, monkeypatch):
    batch = VqaTraining.batch
    monkeypatch.setattr(
        VqaTraining, "batch", lambda self, step, *rest: time.sleep(step == 11) or batch(self, step, *rest)
    )
    monkeypatch.setattr("mutan_jax.training.blocks._MOST_STEPS", 1)
    waits = dict(curve(train(data, tmp_path, log_every=1, checkpoint_every=99, evaluate_every=99), "input_wait"))
    assert max(waits, key=waits.get) == 12
    assert 0 <= min(waits.values()) < 0.5 < waits[12] <= 1


def test_the_profiler_traces_the_chosen_steps_and_changes_no_weight(data, whole, tmp_path, monkeypatch):
    events = []
    for name in ("start_trace", "stop_trace"):
        real = getattr(jax.profiler, name)
        monkeypatch.setattr(jax.profiler, name, lambda *a, f=real: events.append(curve(tmp_path)[-1][0]) or f(*a))
    train(data, tmp_path, profile={"start": 6, "steps": 2})
    assert events == [5, 7]
    assert next(tmp_path.glob("tensorboard/plugins/profile/*/*.xplane.pb")).stat().st_size
    np.testing.assert_equal(latest(tmp_path), latest(whole))


def test_an_interrupted_run_ends_bit_for_bit_as_a_whole_one(data, whole, tmp_path, monkeypatch):
    validate, calls = VqaTraining.validate, []

    def interrupted_at_step_8(*arguments):
        calls.append(None)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return validate(*arguments)

    monkeypatch.setattr(VqaTraining, "validate", interrupted_at_step_8)
    with pytest.raises(KeyboardInterrupt):
        train(data, tmp_path)
    assert (Checkpoint(tmp_path, "latest").step, curve(tmp_path)[-1][0]) == (8, 8)
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 9, "lo')
    train(data, tmp_path)
    np.testing.assert_equal(latest(tmp_path), latest(whole))
    assert [curve(tmp_path, name) for name in ("loss", "val_accuracy")] == [curve(whole), curve(whole, "val_accuracy")]


def test_repeating_a_finished_run_changes_nothing_and_a_later_end_continues_it(data, whole, copy_of):
    folder = train(data, copy_of(whole))
    assert toy.contents(folder) == toy.contents(whole)
    train(data, folder, steps=14, log_every=1)
    assert [step for step, _ in curve(folder)] == [2, 3, 4, 6, 8, 9, 10, 12, 13, 14]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"model.fusion.rank": 2}, "rank was 3 and is now 2"),
        ({"steps": 8}, "cannot move back"),
    ],
)
def test_another_config_never_touches_a_run(data, whole, copy_of, overrides, message):
    with pytest.raises(UserError, match=message):
        train(data, folder := copy_of(whole), **overrides)
    assert toy.contents(folder) == toy.contents(whole)


def test_other_questions_or_features_never_continue_a_run(source, prepared, backbone, whole, copy_of, tmp_path):
    folder, other_features, other_source = copy_of(whole), copy_of(prepared), copy_of(source)
    mutan_jax.extract(other_features, backbone=backbone, size=toy.SIZE, relu="after")
    with pytest.raises(UserError, match=r"features were .*relu=before and are now .*relu=after"):
        train(other_features, folder)
    (other_source / "v2_OpenEnded_mscoco_val2014_questions.json").unlink()
    mutan_jax.extract(mutan_jax.prepare("vqa", other_source, tmp_path / "other").folder, None, backbone, toy.SIZE)
    with pytest.raises(UserError, match="are not those it was trained on"):
        train(tmp_path / "other", folder)
    assert toy.contents(folder) == toy.contents(whole)


def test_a_folder_in_other_use_is_refused(data, tmp_path):
    with sole_writer(tmp_path), pytest.raises(UserError, match="Another process is writing"):
        train(data, tmp_path)
    for name in ("vocabulary.json", "metrics.jsonl"):
        (tmp_path / name).write_text("{}")
        with pytest.raises(UserError, match=f"not a run of ours, yet holds {name}"):
            train(data, tmp_path)
    assert set(toy.contents(tmp_path).values()) == {b"{}"}


def test_training_stops_when_patience_runs_out_and_the_best_weights_are_the_ones_used(data, tmp_path, monkeypatch):
    scores, weights = iter([10, 30, 20, 30, 99, 0, 0, 0]), []

    def validate(self, variables):
        weights.append(jax.tree.map(np.array, variables))
        return {"accuracy": next(scores)}

    monkeypatch.setattr(VqaTraining, "validate", validate)
    for _ in range(2):
        train(data, tmp_path, steps=100, patience=2)
    assert curve(tmp_path, "val_accuracy") == [(4, 10), (8, 30), (12, 20), (16, 30)]
    np.testing.assert_equal(jax.device_get(mutan_jax.load(tmp_path).variables), weights[1])
    train(data, tmp_path, steps=100, patience=3)
    assert curve(tmp_path, "val_accuracy")[4:] == [(20, 99), (24, 0), (28, 0), (32, 0)]


def test_a_non_finite_loss_stops_the_run_at_its_last_good_checkpoint(data, tmp_path, monkeypatch):
    batch = VqaTraining.batch

    def poisoned(self, step, *rest):
        return batch(self, step, *rest) | ({"weights": np.full((32, 1), np.nan, np.float32)} if step == 6 else {})

    monkeypatch.setattr(VqaTraining, "batch", poisoned)
    with pytest.raises(UserError, match=r"loss is not finite at step 7.* checkpoint of step 6 is intact"):
        train(data, tmp_path)
    step, saved = latest(tmp_path)
    assert step == curve(tmp_path)[-1][0] == 6
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(saved))


def test_weights_that_overflow_after_a_finite_loss_are_never_saved(data, tmp_path):
    overflowing = {"optimizer.learning_rate": 1e30, "optimizer.weight_decay": 1e30}
    with pytest.raises(UserError, match=r"weights are not finite after step 1.*Nothing was saved"):
        train(data, tmp_path, checkpoint_every=1, **overflowing)


def test_a_write_that_fails_leaves_the_last_checkpoint_to_continue_from(data, whole, tmp_path):
    train(data, tmp_path, steps=4)
    with toy.disk_full_at(4000):
        finished = train_in_a_process(data, tmp_path)
    assert finished.returncode == 2
    assert re.search(r"mutan: Cannot write .*checkpoints/latest/6.*File too large", finished.stderr)
    assert latest(tmp_path)[0] == 4
    np.testing.assert_equal(latest(train(data, tmp_path)), latest(whole))


def test_a_checkpoint_that_cannot_fit_is_not_begun(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=2_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(UserError, match=r"latest/1: No space left on device \(9,000,000 bytes needed"):
        Checkpoint(tmp_path, "latest", writable=True).save(1, {"variables": {"x": np.zeros(1_000_000)}})
    assert not toy.contents(tmp_path)


def losses_in_tensorboard(run):
    records = tf.data.TFRecordDataset(sorted(map(str, (run / "tensorboard").iterdir())))
    events = [tf.compat.v1.Event.FromString(record.numpy()) for record in records]
    return [(event.step, value) for event in events for value in event.summary.value if value.tag == "loss"]


def test_tensorboard_has_the_curves_as_scalars(whole):
    losses = losses_in_tensorboard(whole)
    assert {value.metadata.plugin_data.plugin_name for _, value in losses} == {"scalars"}
    np.testing.assert_allclose([(step, tf.make_ndarray(value.tensor)) for step, value in losses], curve(whole))


def test_tensorboard_shows_a_step_that_is_taken_again_once(tmp_path):
    for start in (0, 2):  # The first job dies after step 4, and its last checkpoint is of step 2.
        with contextlib.closing(MetricLog(tmp_path, start)) as log:
            for step in range(start + 1, 5):
                log.write(step, {"loss": 10.0 * step + start})
    shown = [(step, tf.make_ndarray(value.tensor)) for step, value in losses_in_tensorboard(tmp_path)]
    assert shown == [(1, 10), (2, 20), (3, 32), (4, 42)]


def test_bfloat16_follows_float32_and_keeps_float32_weights(data, whole, tmp_path):
    train(data, tmp_path, dtype="bfloat16")
    assert curve(tmp_path) != curve(whole)
    np.testing.assert_allclose(curve(tmp_path), curve(whole), rtol=0.02)
    # A restore casts to float32 whatever was saved, so the test is whether the values have more bits than bfloat16.
    for leaf in jax.tree.leaves(latest(tmp_path)[1]["variables"]["params"]):
        assert leaf.dtype == np.float32
        assert (leaf != leaf.astype("bfloat16").astype(np.float32)).any()


def test_several_steps_to_a_dispatch_give_the_same_bits_and_lines_as_one(data, tmp_path, monkeypatch):
    runs, call = {}, ParallelStep.__call__
    for name, seconds in {"one": 0, "several": 1e6}.items():
        bounds = runs[name] = []
        monkeypatch.setattr("mutan_jax.training.step_runner._SECONDS_PER_DISPATCH", seconds)
        monkeypatch.setattr(ParallelStep, "__call__", lambda *a, to=bounds: to.append(a[4] - a[3]) or call(*a))
        train(data, tmp_path / name, steps=70, log_every=25, evaluate_every=99, checkpoint_every=0)
    assert max(runs["one"]) == 1 < 10 < max(runs["several"]) <= 25
    assert curve(tmp_path / "one") == curve(tmp_path / "several")
    np.testing.assert_equal(latest(tmp_path / "one"), latest(tmp_path / "several"))


def test_saves_go_by_time_and_the_best_weights_wait_for_the_next(data, tmp_path, monkeypatch):
    scores, weights, saves, save = iter([1, 2, 3, 9, 4, 5, 6]), [], [], Checkpoint.save

    def validate(self, variables):
        weights.append(jax.tree.map(np.array, variables))
        monkeypatch.setattr("mutan_jax.training.loop._SECONDS_BETWEEN_SAVES", 0 if len(weights) == 5 else 1e6)
        return {"accuracy": next(scores)}

    monkeypatch.setattr(VqaTraining, "validate", validate)
    monkeypatch.setattr(Checkpoint, "save", lambda self, *a: saves.append((self.folder.name, a[0])) or save(self, *a))
    train(data, tmp_path, steps=28, log_every=4, checkpoint_every=0)
    first_two = [("latest", 4), ("best", 4), ("latest", 8), ("best", 8)]
    assert saves == [*first_two, ("best", 16), ("latest", 24), ("latest", 28)]
    np.testing.assert_equal(jax.device_get(mutan_jax.load(tmp_path).variables), weights[3])


def test_a_run_continues_in_its_stored_type(data, tmp_path):
    train(data, tmp_path, steps=2, dtype="bfloat16")
    assert mutan_jax.load(train(data, tmp_path, steps=4)).config.dtype == "bfloat16"
