"""Runs and data sets at gs://, through the file layer that a real job uses."""

import collections
import json
import os
import re
import threading

import jax
import numpy as np
import pytest

import mutan_jax
from mutan_jax.errors import UserError
from mutan_jax.features import shards, writer
from mutan_jax.features.store import FeatureStore
from mutan_jax.storage.paths import as_path
from mutan_jax.training.curves import read_curves
from tests.jobs import run_program
from tests.storage.gcs import RESET

RUN = "gs://bucket/runs/first"
SETTINGS = {"steps": 8, "log_every": 1, "checkpoint_every": 2, "evaluate_every": 4}
GRIDS = np.random.default_rng(0).normal(size=(25, 2, 2, 8)).astype(np.float16)
ROW_BYTES = 64


def losses(run):
    return [(line["step"], line["loss"]) for line in read_curves(as_path(run)) if "loss" in line]


def assert_explained(printed, status):
    assert "Traceback" not in printed
    assert printed.splitlines()[-1].startswith("mutan: The bucket refused" if status == 2 else "mutan: Storage did not")


def write_store(folder, features, monkeypatch):
    monkeypatch.setattr(writer, "SHARD_ROWS", 10)
    names = [f"{row}.jpg" for row in range(len(features))]
    store = writer.StoreWriter(folder, names, {"grid": features.shape[1:]}, {"imported": "test"})
    store.append({"grid": features})
    store.finish()
    return folder


@pytest.fixture
def features(bucket, tmp_path, monkeypatch):
    return as_path(bucket.upload(write_store(tmp_path / "features", GRIDS, monkeypatch), "features"))


def test_a_run_and_its_data_in_a_bucket_continue_and_are_used_like_local_ones(bucket, data, tmp_path, mutan):
    remote = bucket.upload(data, "vqa")
    mutan_jax.train("tiny_vqa", data, local := tmp_path / "local", SETTINGS)
    mutan_jax.train("tiny_vqa", remote, RUN, SETTINGS | {"steps": 4, "profile.start": 2, "profile.steps": 1})
    bucket.put("runs/first/metrics.jsonl", bucket.objects["runs/first/metrics.jsonl"] + b'{"step": 5, "loss": 99}\n')
    bucket.put("runs/first/checkpoints/latest/6/variables/_METADATA", b"")  # A save cut short has its final name.
    for folder in ("", "checkpoints/", "checkpoints/latest/", "checkpoints/latest/4/"):
        bucket.put(f"runs/first/{folder}", b"")  # TensorFlow's layer and the web console mark folders so.
    mutan_jax.train("tiny_vqa", remote, RUN, SETTINGS)

    assert losses(RUN) == losses(local)
    np.testing.assert_equal(*(jax.device_get(mutan_jax.load(run).variables) for run in (RUN, local)))
    assert {name.partition("/")[0] for name in bucket.names("runs/first/checkpoints/latest/") if name} == {"8"}
    assert len(bucket.names("runs/first/tensorboard/events.")) == 1  # Written anew, without step 5.
    assert any(name.endswith(".xplane.pb") for name in bucket.names("runs/first/tensorboard/plugins/profile/"))

    assert mutan("evaluate", RUN, "--json").out == mutan("evaluate", local, "--json").out
    mutan("predict", RUN, "--out", "gs://bucket/results.json")
    assert json.loads(bucket.objects["results.json"]) == mutan_jax.predict(local)
    assert "belongs to the run" in mutan("predict", RUN, "--out", f"{RUN}/run.json", status=2).err
    assert mutan_jax.inspect(RUN)["data"] == mutan_jax.inspect(remote)["data"]
    assert mutan_jax.inspect(remote)["data"] == mutan_jax.inspect(data)["data"] | {"folder": remote}


@pytest.mark.slow
def test_two_hosts_train_and_continue_with_nothing_shared_but_the_bucket(bucket, data, tmp_path):
    remote = bucket.upload(data, "vqa")
    program = f"""
import fsspec, mutan_jax
from orbax.checkpoint._src.path import gcs_utils
fsspec.config.conf["gcs"] = {{"token": "anon"}}
gcs_utils._get_bucket_info = lambda _: gcs_utils._BucketInfo()
for steps in (4, 8):
    mutan_jax.train("tiny_vqa", {remote!r}, {RUN!r}, {SETTINGS} | {{"steps": steps, "parallel": "fsdp"}})
"""
    run_program(program, hosts=2, devices=1)
    mutan_jax.train("tiny_vqa", data, local := tmp_path / "local", SETTINGS)
    np.testing.assert_allclose(losses(RUN), losses(local), atol=1e-4)
    assert mutan_jax.evaluate(RUN) == mutan_jax.evaluate(local)


def test_a_data_set_in_a_bucket_is_a_gallery(bucket, matcher_run, captioned, copy_of):
    run = mutan_jax.load(copy_of(matcher_run))
    assert run.search("a red wall", gallery=bucket.upload(captioned, "flickr")) == run.search("a red wall")


@pytest.mark.parametrize(
    ("rows", "rows_per_request"),
    [
        (range(3, 22), [2, 7, 10]),  # Of three shards.
        ([9, 1, 2, 1, 24, 0, 4], [1, 1, 1, 3]),
        ([], []),
    ],
)
def test_only_the_rows_asked_for_are_fetched_and_adjacent_ones_at_once(bucket, features, rows, rows_per_request):
    store, rows = FeatureStore(features, "grid"), np.array(rows, np.int32)
    assert [size for name, size in bucket.downloads if "grid" in name] == [128] * 3  # The headers.
    bucket.downloads.clear()
    np.testing.assert_array_equal(store.gather(rows), GRIDS[rows])
    assert sorted(size / ROW_BYTES for _, size in bucket.downloads) == rows_per_request


def test_a_long_run_of_rows_is_fetched_by_requests_in_parallel(bucket, features, monkeypatch):
    store, all_asked = FeatureStore(features, "grid"), threading.Barrier(4, timeout=20)
    monkeypatch.setattr(shards, "_BYTES_PER_REQUEST", 5 * ROW_BYTES)

    def answer_none_until_all_are_asked(method, path):
        all_asked.wait()

    bucket.fault = answer_none_until_all_are_asked
    np.testing.assert_array_equal(store.gather(np.arange(20)), GRIDS[:20])


@pytest.mark.parametrize("kept", [None, 0, -1])
def test_a_damaged_shard_in_a_bucket_is_named_and_never_read(bucket, features, kept):
    store, name = FeatureStore(features, "grid"), "features/grid-00001.npy"
    content = bucket.objects[name]
    bucket.put(name, content.replace(b"<f2", b"<i2") if kept is None else content[:kept])
    with pytest.raises(UserError, match=f"{name} was replaced or deleted while in use"):
        store.gather(np.array([10]))
    with pytest.raises(UserError, match=f"{name} is missing, cut short or damaged"):
        FeatureStore(features, "grid")


@pytest.mark.parametrize("channels", [2**10, 2**15], ids=["mapped", "streamed"])
def test_a_local_shard_that_is_cut_short_in_use_is_named(channels, tmp_path, monkeypatch):
    store = FeatureStore(write_store(tmp_path, np.ones((10, 1, channels)), monkeypatch), "grid")
    os.truncate(tmp_path / "grid-00000.npy", 200)
    with pytest.raises(UserError, match=r"grid-00000\.npy was cut short while in use"):
        store.gather(np.array([9]))


@pytest.mark.parametrize(("fault", "status"), [(403, 2), (401, 2), (503, 69), (502, 69), (429, 69), (RESET, 69)])
@pytest.mark.parametrize("requests", ["", "GET .*val.arrow.*media", "GET .*grid-.*media", "POST .*"])
def test_a_refusal_is_a_mistake_and_an_outage_is_retried(bucket, data, mutan, requests, fault, status):
    remote = bucket.upload(data, f"vqa-{fault}-{len(requests)}")  # No table of this name has been downloaded.
    bucket.fault = lambda method, path: fault if re.match(requests, f"{method} {path}") else None
    command = ["train", "--config", "tiny_vqa", "--data", remote, "--workdir", RUN]
    assert_explained(mutan(*command, status=status).err, status)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # Orbax closes its event loop.
@pytest.mark.parametrize(("fault", "status"), [(403, 2), (503, 69)])
def test_a_checkpoint_that_cannot_be_reached_is_not_called_damaged(bucket, run, data, mutan, fault, status):
    """Its arrays pass through TensorStore, and not gcsfs."""
    bucket.fault = lambda method, path: fault if "ocdbt" in path else None
    train = ["train", "--config", "tiny_vqa", "--data", data, "--workdir", RUN, "--config.steps=1"]
    for command in (["evaluate", bucket.upload(run, "trained")], train):
        assert_explained(mutan(*command, status=status).err, status)


def test_what_another_host_writes_is_seen_at_once(bucket, features):
    before = set(features.iterdir())
    bucket.put("features/new", b"")
    assert set(features.iterdir()) - before == {features / "new"}


def test_a_short_outage_goes_unnoticed(bucket, features):
    store, faults = FeatureStore(features, "grid"), collections.deque([503, RESET, None])
    bucket.fault = lambda method, path: faults.popleft()
    np.testing.assert_array_equal(store.gather(np.array([7])), GRIDS[[7]])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("prepare vqa . --out gs://bucket/vqa", "in a bucket is only read"),
        ("extract gs://bucket/vqa", "in a bucket is only read"),
        ("import-features gs://bucket/vqa features.h5", "in a bucket is only read"),
        ("train --config tiny_vqa --data . --workdir s3://bucket/run", "give a local path, or gs://BUCKET/PATH"),
        ("inspect gs://", "give a local path, or gs://BUCKET/PATH"),
        ("inspect gs://misspelt/vqa", "neither a data set nor a run"),
    ],
)
def test_a_place_that_cannot_be_used_is_explained(bucket, mutan, line, message):
    assert message in mutan(*line.split(), status=2).err
    assert not bucket.objects
