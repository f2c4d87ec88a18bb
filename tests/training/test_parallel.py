"""The layout never changes the model: hosts, devices, modes and accumulation, with dropout on."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import mutan_jax
from mutan_jax import batch_scores, create_state, softmax_loss, train_step
from mutan_jax.models import Mcnn
from tests.jobs import curve, run_program

# 30 rows divide among no layout here. Clipping needs the norm over all shards.
COMMON = {"steps": 20, "batch_size": 30, "log_every": 1, "evaluate_every": 10, "optimizer.clip_norm": 0.5}
EXPERIMENTS = {
    "vqa": ("tiny_vqa", COMMON | {"answers.targets": "sampled"}),
    "retrieval": ("tiny_retrieval", COMMON | {"model.encoder.dropout": 0.25}),
    "drawn": (
        "tiny_retrieval",
        COMMON
        | {"loss.kind": "sampled_hinge", "loss.negatives": 6, "loss.similar": 2, "loss.margin": 8}
        | {"model.matcher.pooling": "scores"},
    ),
}
# Hosts, devices on each, and the runs that one such job trains: experiment, mode and accumulation.
QUICK = {
    (1, 4): [("vqa", "jit", 4), ("retrieval", "fsdp", 1)],
    (2, 2): [
        ("vqa", "fsdp", 4),
        ("vqa", "pmap", 1),
        ("retrieval", "pmap", 4),
        ("drawn", "jit", 4),
    ],
}
ALL = [(name, mode, parts) for name in EXPERIMENTS for mode in ("jit", "fsdp", "pmap") for parts in (1, 4)]


@pytest.fixture(scope="module")
def data_of(data, captioned):
    return {"vqa": str(data), "retrieval": str(captioned), "drawn": str(captioned)}


@pytest.fixture(scope="module")
def alone(data_of, tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp(name) for name in EXPERIMENTS}
    for name, (preset, settings) in EXPERIMENTS.items():
        mutan_jax.train(preset, data_of[name], folders[name], settings)
    return folders


def assert_same_curves(folder, reference):
    assert min(loss for _, loss in curve(reference)) > 0.01
    np.testing.assert_allclose(curve(folder), curve(reference), atol=1e-4, rtol=0, err_msg=folder.name)
    for name in ("val_accuracy", "val_recall_sum"):
        assert curve(folder, name) == curve(reference, name)


@pytest.mark.parametrize(
    ("hosts", "devices", "runs"),
    [(*layout, runs) for layout, runs in QUICK.items()]
    + [pytest.param(*layout, ALL, marks=pytest.mark.slow) for layout in [(1, 1), *QUICK]],
)
def test_every_layout_gives_the_losses_of_one_device(hosts, devices, runs, data_of, alone, tmp_path):
    calls = []
    for name, mode, parts in runs:
        preset, settings = EXPERIMENTS[name]
        layout = {"parallel": mode, "accumulation": parts}
        calls.append([preset, data_of[name], str(tmp_path / f"{name} {mode} {parts}"), settings | layout])
    run_program(f"import mutan_jax\nfor call in {calls}: mutan_jax.train(*call)", hosts, devices)
    for name, mode, parts in runs:
        assert_same_curves(tmp_path / f"{name} {mode} {parts}", alone[name])


def test_a_run_moves_from_one_device_to_two_hosts_and_back(data_of, alone, tmp_path):
    calls = {name: [EXPERIMENTS[name][0], data_of[name], str(tmp_path / name)] for name in ("vqa", "drawn")}
    for name, call in calls.items():
        mutan_jax.train(*call, EXPERIMENTS[name][1] | {"steps": 5})
    sharded = {"steps": 15, "parallel": "fsdp", "accumulation": 4}
    middle = [[*call, EXPERIMENTS[name][1] | sharded] for name, call in calls.items()]
    run_program(f"import mutan_jax\nfor call in {middle}: mutan_jax.train(*call)", hosts=2, devices=2)
    for name, call in calls.items():
        mutan_jax.train(*call, EXPERIMENTS[name][1])
        np.testing.assert_allclose(curve(tmp_path / name), curve(alone[name]), atol=1e-4, rtol=0)


def test_a_host_reads_only_its_rows_and_fsdp_keeps_only_its_shards(data, tmp_path):
    program = f"""
import json, mutan_jax
from mutan_jax.tasks.vqa.training import VqaTraining
from mutan_jax.training.checkpoints import Checkpoint
read, batch, save = set(), VqaTraining.batch, Checkpoint.save
VqaTraining.batch = lambda self, step, places, gather: read.update(places.tolist()) or batch(self, step, places, gather)
def spy(self, step, trees, score=None):
    if "optimizer_state" in trees:
        kept = [trees["variables"]["params"], trees["optimizer_state"][1].nu]
        print(json.dumps([sorted(read), [tree["encoder"]["reset_input"].addressable_data(0).shape for tree in kept]]))
    save(self, step, trees, score)
Checkpoint.save = spy
settings = {EXPERIMENTS["vqa"][1] | {"parallel": "fsdp", "accumulation": 4, "evaluate_every": 20}}
mutan_jax.train("tiny_vqa", {str(data)!r}, {str(tmp_path)!r}, settings)
"""
    first, second = map(json.loads, run_program(program, hosts=2, devices=2))
    assert (first[0], second[0]) == (list(range(16)), list(range(16, 30)))
    assert first[1] == second[1] == [[16, 32 // 4]] * 2


def test_microbatches_add_up_to_the_step_of_the_whole_batch():
    def loss(variables, batch, keys):
        assert len(keys) == 2
        return {"loss": (variables["params"] - batch["x"]) ** 2}

    batch = {"x": np.array([1.0, 2.0, 6.0, 99.0]), "valid": np.array([True, True, True, False])}
    state = create_state({"params": np.float32(0)}, optax.sgd(0.1), jax.random.key(0))
    stepped, means = train_step(state, batch, loss, microbatches=2)
    assert (means["loss"], stepped.variables["params"]) == pytest.approx((41 / 3, 0.6))
    with pytest.raises(ValueError, match="4 rows do not divide into 3"):
        train_step(state, batch, loss, microbatches=3)


def test_an_mcnn_in_microbatches_keeps_all_its_negatives():
    sizes = {f"{name}_size": 8 for name in ("embedding", "image", "conv1", "conv2", "conv3", "hidden")}
    model, random = Mcnn(words=20, level="phl", max_words=8, image_dropout=0.25, **sizes), np.random.default_rng(0)
    batch = {"tokens": random.integers(1, 20, (8, 8)), "features": random.normal(size=(8, 5)), "images": jnp.arange(8)}
    variables = jax.jit(model.init)(jax.random.key(0), batch["tokens"], batch["features"])
    keys = jax.random.split(jax.random.key(1), 8)

    def loss(variables, parts):
        return softmax_loss(*batch_scores(model, variables, batch, keys, microbatches=parts)).sum()

    whole, in_parts = (jax.jit(jax.value_and_grad(loss), static_argnums=1)(variables, parts) for parts in (1, 4))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), whole, in_parts)
