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
COMMON = {"steps": 20, "batch_size": 30, "log_every": 4, "evaluate_every": 10, "optimizer.clip_norm": 0.5}
EXPERIMENTS = {
    "vqa": ("tiny_vqa", COMMON | {"answers.targets": "sampled"}),
    "retrieval": ("tiny_retrieval", COMMON | {"model.encoder.dropout": 0.25}),
    "hardest": ("tiny_retrieval", COMMON | {"loss.kind": "hardest_hinge"}),
    "drawn": (
        "tiny_retrieval",
        COMMON
        | {"loss.kind": "sampled_hinge", "loss.negatives": 6, "loss.similar": 2, "loss.margin": 8}
        | {"model.matcher.pooling": "scores"},
    ),
}
# Hosts, devices on each, and the runs that one such job trains: experiment, mode, accumulation and the images that a
# device has room for. There are 24 to train on.
NONE, HALF, SHARDED, WHOLE = 0, 3, 9, 100
QUICK = {
    (1, 4): [("vqa", "jit", 4, HALF), ("hardest", "fsdp", 1, WHOLE)],
    (2, 2): [
        ("vqa", "fsdp", 4, SHARDED),
        ("retrieval", "pmap", 4, HALF),
        ("drawn", "jit", 4, SHARDED),
    ],
}
ALL = [
    (name, mode, parts, room)
    for name in EXPERIMENTS
    for mode in ("jit", "fsdp", "pmap")
    for parts, room in [(1, NONE), (4, HALF), (1, SHARDED)]
]
IMAGE_BYTES = {"vqa": 2 * 4 * 32, "retrieval": 2 * 48, "hardest": 2 * 48, "drawn": 2 * 4 * 48}


@pytest.fixture(scope="module")
def data_of(data, captioned):
    return {name: str(data if name == "vqa" else captioned) for name in EXPERIMENTS}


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
    for name, mode, parts, room in runs:
        preset, settings = EXPERIMENTS[name]
        layout = {"parallel": mode, "accumulation": parts, "features_gb": (room + 0.5) * IMAGE_BYTES[name] / 1e9}
        calls.append([preset, data_of[name], str(tmp_path / f"{name} {mode} {parts} {room}"), settings | layout])
    run_program(f"import mutan_jax\nfor call in {calls}: mutan_jax.train(*call)", hosts, devices)
    for name, mode, parts, room in runs:
        assert_same_curves(tmp_path / f"{name} {mode} {parts} {room}", alone[name])


@pytest.mark.slow
def test_a_run_moves_from_one_device_to_two_hosts_and_back(data_of, alone, tmp_path):
    calls = {name: [EXPERIMENTS[name][0], data_of[name], str(tmp_path / name)] for name in ("vqa", "drawn")}
    for name, call in calls.items():
        mutan_jax.train(*call, EXPERIMENTS[name][1] | {"steps": 4})
    sharded = {"steps": 16, "parallel": "fsdp", "accumulation": 4, "features_gb": 3e-6}
    middle = [[*call, EXPERIMENTS[name][1] | sharded] for name, call in calls.items()]
    run_program(f"import mutan_jax\nfor call in {middle}: mutan_jax.train(*call)", hosts=2, devices=2)
    for name, call in calls.items():
        mutan_jax.train(*call, EXPERIMENTS[name][1])
        np.testing.assert_allclose(curve(tmp_path / name), curve(alone[name]), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("devices", "rows_read"),
    [
        (2, [[*range(40, 44), *range(20)], [*range(44, 48), *range(20, 40)]]),
        pytest.param(8, [[*range(40, 48), *range(40)]], marks=pytest.mark.slow),
    ],
    ids=["two hosts", "eight devices"],
)
def test_a_host_reads_only_its_own_part_of_the_store_and_then_feeds_next_to_nothing(devices, rows_read, tmp_path):
    """No device has room for more than 12 of the 40 grids."""
    rows = [f"{n}.jpg,Is it {n % 7}?,{n % 3},{'train' if n < 40 else 'val'}" for n in range(48) for _ in range(3)]
    (tmp_path / "table.csv").write_text("\n".join(["image,question,answer,split", *rows]))
    data = mutan_jax.prepare("table", tmp_path / "table.csv", tmp_path / "data")
    grids = np.random.default_rng(0).random((48, 14, 14, 2048), np.float32).astype(np.float16)
    np.savez(tmp_path / "grids.npz", features=grids, names=data.images())
    mutan_jax.import_features(data.folder, tmp_path / "grids.npz")
    settings = {"steps": 4, "evaluate_every": 2, "model.encoder.kind": "bag", "features.standardize": False}
    program = f"""
import mutan_jax
from mutan_jax.features.store import FeatureStore
read, gather = [], FeatureStore.gather
FeatureStore.gather = lambda self, rows: read.extend(rows.tolist()) or gather(self, rows)
mutan_jax.train("tiny_vqa", {str(data.folder)!r}, {str(tmp_path / "run")!r}, {settings | {"features_gb": 0.01}})
print(read)
"""
    assert list(map(json.loads, run_program(program, len(rows_read), devices))) == rows_read
    assert 0 < max(fed for _, fed in curve(tmp_path / "run", "fed_bytes")) < 0.001 * 32 * grids[0].nbytes
    mutan_jax.train("tiny_vqa", data.folder, tmp_path / "fed", settings)
    assert curve(tmp_path / "fed", "fed_bytes")[0][1] == pytest.approx(32 * grids[0].nbytes, rel=1e-3)
    assert_same_curves(tmp_path / "run", tmp_path / "fed")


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
