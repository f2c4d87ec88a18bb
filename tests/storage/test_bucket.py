"""A run folder at gs://, with the bucket played by a local folder. Every way to a real one is closed."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
from etils.epath import backend, gpath
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem
from orbax.checkpoint._src.path import gcs_utils

import mutan_jax
from tests.jobs import curve

RUN = "gs://bucket/runs/first"
SETTINGS = {"steps": 8, "log_every": 1, "checkpoint_every": 2, "evaluate_every": 4}


class Bucket(DirFileSystem):
    """As in a real one, a file can be neither appended to nor renamed, and needs no folder."""

    def _join(self, path):
        return super()._join(str(path).removeprefix("gs://"))

    def open(self, path, mode="rb", **options):
        assert mode in ("r", "rb", "w", "wb"), mode
        return super().open(path, mode, **options)

    def mv(self, path, *_, **__):
        raise AssertionError(f"{path} was renamed")


@pytest.fixture
def stored(tmp_path, monkeypatch):
    bucket = Bucket(str(tmp_path), LocalFileSystem(auto_mkdir=True))
    monkeypatch.setattr(gpath, "_is_tf_installed", lambda: False)
    monkeypatch.setattr(backend.fsspec_backend, "_get_filesystem", lambda _: bucket)
    monkeypatch.setattr(gcs_utils, "get_kvstore_for_gcs", lambda path: {"driver": "file", "path": bucket._join(path)})
    monkeypatch.setattr(gcs_utils, "_get_bucket_info", lambda _: gcs_utils._BucketInfo())
    for client in ("_get_storage_client", "_get_storage_control_client"):
        monkeypatch.setattr(gcs_utils, client, lambda: pytest.fail("A real bucket was asked for."))
    monkeypatch.chdir(tmp_path)
    return Path(bucket._join(RUN))


def test_a_run_in_a_bucket_continues_and_is_used_like_a_local_one(stored, data, tmp_path, mutan):
    mutan_jax.train("tiny_vqa", data, local := tmp_path / "local", SETTINGS)
    mutan_jax.train("tiny_vqa", data, RUN, SETTINGS | {"steps": 4, "profile.start": 2, "profile.steps": 1})
    with (stored / "metrics.jsonl").open("a") as lines:
        lines.write(json.dumps({"step": 5, "loss": 99}) + "\n")
    (stored / "checkpoints/latest/6/variables").mkdir(parents=True)  # A save that was cut short has its final name.
    mutan_jax.train("tiny_vqa", data, RUN, SETTINGS)

    assert curve(stored) == curve(local)
    np.testing.assert_equal(*(jax.device_get(mutan_jax.load(run).variables) for run in (RUN, local)))
    assert mutan("evaluate", RUN, "--json").out == mutan("evaluate", local, "--json").out
    assert [path.name for path in (stored / "checkpoints/latest").iterdir()] == ["8"]
    assert len(list(stored.glob("tensorboard/events.*"))) == 2
    assert list(stored.glob("tensorboard/plugins/profile/*/*.xplane.pb"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bucket", "local"]  # No local folder called "gs:".
