"""Commands on several hosts: shared work, and failures that end all of them."""

import json
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest

import mutan_jax
from mutan_jax.cli.arguments import parse
from mutan_jax.data.dataset import Dataset
from mutan_jax.features.store import FeatureStore
from tests import toy
from tests.jobs import Job, command, environment, run_program, train_command


@pytest.fixture(scope="module")
def with_one_test_example(data, captioned, tmp_path_factory):
    folders = []
    for source in (data, captioned):
        dataset, folder = Dataset(source), tmp_path_factory.mktemp("one")
        shutil.copytree(dataset.features_folder, folder / "features")
        about = {"task": dataset.task, "metric": dataset.metric, "photos": str(dataset.photos)}
        folders.append(str(Dataset.write(folder, {"test": dataset.split("val").slice(0, 1)}, **about).folder))
    return folders


def test_hosts_share_evaluation_when_the_split_does_not_divide_and_when_one_has_nothing(
    run, matcher_run, with_one_test_example, tmp_path
):
    cases = [(str(run), {}), (str(matcher_run), {"split": "train"})]  # 15 questions; 18 distinct captions.
    cases += [
        (folder, {"data": data, "split": "test"})
        for (folder, _), data in zip(cases, with_one_test_example, strict=True)
    ]
    program = f"""
import json, mutan_jax
from mutan_jax.features.store import FeatureStore
read, gather, reports = [], FeatureStore.gather, []
FeatureStore.gather = lambda self, rows: read.extend(rows) or gather(self, rows)
for folder, options in {cases}:
    reports.append([mutan_jax.evaluate(folder, **options), len(read)])
    read.clear()
mutan_jax.load({str(run)!r}).predict(split="val", out={str(tmp_path / "answers.json")!r})
print(json.dumps(reports))
"""
    first, second = (list(zip(*json.loads(out), strict=True)) for out in run_program(program, hosts=2, devices=2))
    assert first[0] == second[0] == tuple(mutan_jax.evaluate(folder, **options) for folder, options in cases)
    assert (first[1], second[1]) == ((3, 12, 0, 0), (4, 12, 1, 1))  # Each image once.
    assert json.loads((tmp_path / "answers.json").read_text()) == mutan_jax.load(run).predict(split="val")


def test_only_the_first_host_prints_the_result(run, mutan):
    with Job(*[command("evaluate", run, "--json")] * 2) as job:
        assert job.succeed() == [mutan("evaluate", run, "--json").out, ""]


def test_hosts_each_extract_their_own_shards_and_one_can_finish_the_rest(prepared, data, source, backbone, copy_of):
    photos, folder = copy_of(source), copy_of(prepared)
    broken = toy.photo(photos, 202, "test2015")
    broken.write_bytes(b"no photo")
    extract = command("extract", folder, "--images", photos, "--backbone", backbone, "--size", toy.SIZE)
    with Job(extract, extract) as job:
        assert job.statuses() == [2, 2]
        assert all("1 of 34 photos cannot be read" in err and broken.name in err for err in job.printed("err"))
    assert len(np.load(folder / "features/grid-00000.npy")) == 17
    toy.photo(photos, 0, "train2014").unlink()  # The first host's, so never read again.
    shutil.copy(toy.photo(source, 202, "test2015"), broken)
    mutan_jax.extract(folder, photos, backbone, toy.SIZE)
    shared, alone = (FeatureStore(each / "features", "grid").gather(np.arange(34)) for each in (folder, data))
    np.testing.assert_allclose(shared, alone, rtol=2e-3, atol=1e-4)


def test_hosts_that_differ_or_fail_alone_all_get_the_error(data, captioned, prepared, backbone, copy_of, tmp_path):
    mutan_jax.extract(other_features := copy_of(prepared), backbone=backbone, size=toy.SIZE, relu="after")
    usual = {"config": "tiny_vqa", "data": str(data), "workdir": str(tmp_path / "run")}
    cases = {
        "seed is 0 on host 0 and 1 on host 1": {"overrides": {"seed": 1}},
        "the features' origin is": {"data": str(other_features)},
        f"On host 1: {captioned} holds captions": {"data": str(captioned)},
        "is not the folder that host 0 writes": {"workdir": str(tmp_path / "elsewhere")},
    }
    program = f"""
import jax, mutan_jax
for changes in {list(cases.values())}:
    try:
        mutan_jax.train(**{usual} | (changes if jax.process_index() else {{}}))
    except mutan_jax.UserError as error:
        print(error)
"""
    first, second = run_program(program, hosts=2, devices=1)
    assert first == second
    assert [line for message, line in zip(cases, first.splitlines(), strict=True) if message not in line] == []
    assert not toy.contents(tmp_path / "run")


def test_a_passing_failure_on_one_host_is_one_on_all_unless_another_has_a_mistake():
    program = """
import jax
from mutan_jax.errors import UserError
for errors in ([None, TimeoutError("slow")], [ConnectionResetError("reset"), UserError("misspelt")]):
    try:
        with hosts.together():
            if error := errors[jax.process_index()]:
                raise error
    except Exception as error:
        print(type(error).__name__, error)
"""
    first, second = run_program(program, hosts=2, devices=1)
    assert first == second
    passing, mistake = first.splitlines()
    assert passing.startswith("TransientError On host 1: Storage did not answer, which may pass: slow.")
    assert mistake == "UserError On host 1: misspelt"


def test_a_host_of_a_pod_that_has_not_joined_is_told_how_to(run, data, mutan, monkeypatch, tmp_path):
    monkeypatch.setattr(jax, "process_count", lambda: 4)  # As libtpu has it, with or without a coordinator.
    train = ["train", "--config", "tiny_vqa", "--data", data, "--workdir", tmp_path]
    for arguments in (train, ["evaluate", run], ["extract", data], ["inspect", run]):
        assert "--distributed on all of them" in mutan(*arguments, status=2).err


@pytest.mark.parametrize("kind", [jax.errors.JaxRuntimeError, ValueError])
def test_a_device_out_of_memory_is_a_message(kind, mutan, monkeypatch):
    def extract(**_):
        raise kind("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9 bytes.\nBuffer 1: ...")

    monkeypatch.setattr(mutan_jax, "extract", extract, raising=False)
    (message,) = mutan("extract", "data", status=2).err.splitlines()
    assert "A device ran out of memory" in message


@pytest.mark.parametrize("named", [None, "/shared/compiled"])
def test_hosts_use_no_cache_of_compiled_code_but_one_that_the_user_names(named):
    program = """
from mutan_jax import cli
def joined(work):
    import jax
    print(jax.config.jax_compilation_cache_dir)
cli._status_of = joined
cli.program()
"""
    env = {name: value for name, value in environment(1).items() if name != "JAX_COMPILATION_CACHE_DIR"}
    env |= {"JAX_COMPILATION_CACHE_DIR": named} if named else {}
    place = ["--coordinator", "127.0.0.1:1", "--num-processes", "2", "--process-id", "0"]
    printed = subprocess.check_output([sys.executable, "-c", program, "evaluate", "run", *place], env=env, text=True)
    assert printed == f"{named}\n"


@pytest.mark.slow
def test_a_failure_to_write_on_one_host_ends_both(data, tmp_path):
    mutan_jax.train("tiny_vqa", data, tmp_path, {"steps": 2})
    shutil.rmtree(tmp_path / "tensorboard")
    (tmp_path / "tensorboard").touch()
    with Job(*[train_command("tiny_vqa", data, tmp_path, {})] * 2) as job:
        first, second = job.statuses(timeout=150)
        assert (first, bool(second)) == (2, True)
        assert f"mutan: Cannot write {tmp_path / 'tensorboard'}" in job.printed("err")[0]


@pytest.mark.parametrize(
    "options",
    [
        "--coordinator 127.0.0.1:1",
        "--distributed --process-id 0",
        "--heartbeat-timeout 5",
        "--coordinator 127.0.0.1 --num-processes 2 --process-id 0",
        "--coordinator 127.0.0.1:1 --num-processes 2 --process-id 2",
    ],
)
def test_half_given_or_impossible_places_in_a_job_are_refused(options, capsys):
    with pytest.raises(SystemExit, match="2"):
        parse(["evaluate", "run", *options.split()])
    assert "--coordinator" in capsys.readouterr().err.splitlines()[-1]


def test_only_distributed_looks_for_a_cluster_and_a_loopback_coordinator_listens_there_alone(monkeypatch, mutan):
    calls = []

    def initialize(*place, **options):
        calls.append((options["cluster_detection_method"], options["coordinator_bind_address"]))
        raise ValueError("No cluster.")

    monkeypatch.setattr(jax.distributed, "initialize", initialize)
    assert "Cannot join the other hosts" in mutan("evaluate", "run", "--distributed", status=2).err
    for address in ("localhost:9", "[::1]:9", "node0:9"):
        mutan("evaluate", "run", "--coordinator", address, "--num-processes", 2, "--process-id", 0, status=2)
    assert calls == [(None, None), ("deactivate", "localhost:9"), ("deactivate", "[::1]:9"), ("deactivate", None)]
