"""The launchers against the programs in stand_ins/. Their PATH holds nothing that could reach a cloud or a cluster."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
import tomllib

import pytest

from tests.toy import ROOT

STAND_INS = {
    "gcloud": ["gcloud"],
    "mutan": ["mutan"],
    "slurm": ["sbatch", "srun", "scontrol"],
    "system": ["python3", "df", "sudo", "mountpoint", "ssh-add"],
}
HARMLESS = (
    "awk bash cat cksum cp date dirname du flock grep gzip ls mkdir mktemp rm sed setsid sh sleep tail tar touch tr"
)
TPU = {"TPU_NAME": "pod", "TPU_PROJECT": "lab", "TPU_ZONE": "zone-a", "TPU_TYPE": "v5litepod-16", "TPU_POLL": "0.02"}
TRAIN = "mutan", "train"
AWKWARD = ["my  run", "it's", '"$HOME"', "$(touch pwned)", "`touch pwned`", "a;b&c", "*", "~", "", "x\ny\\", "é"]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="a host needs Linux's flock and setsid")


class World:
    """A folder in which the stand-ins keep their state."""

    def __init__(self, folder, programs):
        self.folder, self.launchers = folder, []
        (folder / "started").mkdir()
        (folder / "calls").touch()
        self.env = TPU | dict.fromkeys(["WORLD", "HOME", "TMPDIR"], str(folder)) | {"PATH": str(programs)}

    def begin(self, script, *arguments, **env):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [ROOT / f"launch/{script}.sh", *arguments]
        self.launchers.append(subprocess.Popen(command, cwd=self.folder, env=self.env | env, text=True, **streams))
        return self.launchers[-1]

    def finish(self, launcher):
        out, err = launcher.communicate(timeout=60)
        return subprocess.CompletedProcess(launcher.args, launcher.returncode, out, err)

    def run(self, script, *arguments, status=0, **env):
        finished = self.finish(self.begin(script, *arguments, **env))
        assert finished.returncode == status, finished.stderr
        return finished

    def read(self, name):
        return (self.folder / name).read_text()

    def calls(self, part):
        return [call for call in self.read("calls").splitlines() if part in call]

    def starts(self):
        """Returns the arguments of each `mutan`, by start and then by process."""
        return [path.read_text().split("\0")[:-1] for path in sorted((self.folder / "started").iterdir())]

    def wait_until(self, holds):
        deadline = time.monotonic() + 30
        while not holds():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    def wait_for_starts(self, count):
        self.wait_until(lambda: len(self.starts()) == count)

    def release(self):
        (self.folder / "go").touch()


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    for name in HARMLESS.split():
        (folder / name).symlink_to(shutil.which(name))
    for stand_in, names in STAND_INS.items():
        for name in names:
            (folder / name).symlink_to(ROOT / "tests/stand_ins" / stand_in)
    return folder


@pytest.fixture
def world(tmp_path, programs):
    (tmp_path / "a world").mkdir()
    world = World(tmp_path / "a world", programs)
    yield world
    world.release()
    for launcher in world.launchers:
        launcher.terminate()
        with contextlib.suppress(ValueError):  # Its pipes are closed if the test read them.
            launcher.communicate(timeout=60)


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="shellcheck is not installed")
def test_shellcheck_finds_nothing():
    scripts = [*ROOT.glob("launch/*.sh"), *ROOT.glob("tests/stand_ins/*"), ROOT / ".ci/run"]
    checked = subprocess.run(["shellcheck", "--external-sources", *scripts], cwd=ROOT, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("one_host vqa in data tiny_vqa run", ["mutan prepare", "mutan extract", "mutan train", "mutan evaluate run"]),
        ("local 2 mutan train", ["--process-id 0", "--process-id 1"]),
        ("slurm 2 8 mutan train", ["sbatch", "srun"]),
        ("tpu run mutan train", ["create pod", "scp", "install", "mount", "stage", "train --distributed", "output"]),
        ("tpu delete", ["delete pod --force"]),
        ("host install", ["uv venv", "uv pip install"]),
        ("host stage gs://b/vqa", ["storage du", "storage rsync"]),
        ("host start 1 mutan train", ["mutan train"]),
        ("host run mutan train", ["exec mutan train"]),
    ],
)
def test_a_dry_run_prints_the_commands_and_runs_none(world, line, shown):
    script, *arguments = line.split()
    printed = world.run(script, "--dry-run", *arguments, TPU_DISK="vqa", TPU_DATA="gs://b/vqa").stdout
    places = [printed.index(part) for part in shown]
    assert places == sorted(places)
    assert sorted(path.name for path in world.folder.rglob("*")) == ["calls", "started"]
    assert not world.read("calls")


def test_a_dry_run_can_be_pasted_into_a_shell(world):
    assert shlex.split(world.run("local", "--dry-run", "1", "mutan", *AWKWARD).stdout)[1:-6] == AWKWARD


@pytest.mark.parametrize(
    ("line", "env", "message"),
    [
        ("one_host vqa", {}, "usage:"),
        ("local 0 mutan", {}, "N must be a whole number"),
        ("local --retries=x 2 mutan", {}, "--retries must be"),
        ("local --fast 2 mutan", {}, "unknown option --fast"),
        ("local 2 nutan", {}, "nutan was not found"),
        ("slurm --partition gpu 2 8 mutan", {}, "--NAME=VALUE"),
        ("tpu run", {}, "usage:"),
        ("tpu delete --dry-run", {}, "usage:"),
        ("tpu run --dry-run mutan train", {}, "usage:"),
        ("tpu delete", {}, "nothing was deleted"),
        ("tpu status", {"TPU_ZONE": ""}, "set TPU_ZONE"),
        ("tpu create", {"TPU_TYPE": "v9-8"}, "set TPU_RUNTIME"),
        ("tpu create", {"TPU_SPOT": "no"}, "TPU_SPOT must be"),
        ("tpu run mutan train", {"TPU_DATA": "data/vqa"}, "TPU_DATA must be"),
        ("host start 1", {}, "usage:"),
        ("host stop NOW", {}, "not a signal"),
    ],
)
def test_a_mistake_is_explained_before_anything_runs(world, line, env, message):
    assert message in world.run(*line.split(), status=2, **env).stderr
    assert not world.read("calls")


def test_local_processes_share_a_coordinator_and_only_the_first_has_stdout(world):
    assert world.run("local", "2", "mutan", *AWKWARD).stdout == "result\n"
    job = [*AWKWARD, "--coordinator", "127.0.0.1:4321", "--num-processes", "2", "--process-id"]
    assert world.starts() == [[*job, "0"], [*job, "1"]]


@pytest.mark.parametrize(
    ("option", "plan", "status", "starts"),
    [
        ("--grace=9", "75,75", 75, 1),
        ("--grace=0", "wait,3", 3, 1),
        ("--retries=1", "134,late-2", 2, 1),
        ("--retries=1", "1,1", 1, 2),
        ("--retries=1", "69,69", 69, 2),
        ("--retries=0", "75,134 0,0", 0, 2),
    ],
)
def test_a_local_job_ends_with_the_status_that_explains_it(world, option, plan, status, starts):
    world.run("local", option, "2", *TRAIN, PLAN=plan, status=status)
    assert len(world.starts()) == 2 * starts


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGTERM, 75), (signal.SIGINT, 130)])
def test_a_signal_reaches_the_local_processes_and_ends_the_retries(world, sent, status):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # Tests in a background job inherit it ignored.
    launcher = world.begin("local", "--retries=3", "2", *TRAIN, PLAN="wait,wait")
    signal.signal(signal.SIGINT, before)
    world.wait_for_starts(2)
    launcher.send_signal(sent)
    assert world.finish(launcher).returncode == status
    assert len(world.starts()) == 2


def test_slurm_runs_a_task_a_gpu_with_the_words_as_given(world):
    assert world.run("slurm", "--time=60", "3", "4", "mutan", *AWKWARD, SLURM_CPUS_PER_TASK="6").stdout == "result\n"
    assert world.starts() == [[*AWKWARD, "--distributed"]] * 2
    wanted = {"--nodes=3", "--ntasks-per-node=4", "--gpus-per-node=4", "--signal=TERM@180", "--requeue", "--time=60"}
    assert wanted < set(world.calls("sbatch ")[0].split())
    assert "--cpus-per-task=6" in world.calls("srun ")[0]


@pytest.mark.parametrize(("plan", "status", "starts"), [("2,134", 2, 1), ("1,0", 1, 2), ("75,75 1,1 75,134 0,0", 0, 4)])
def test_slurm_requeues_every_preemption_some_crashes_and_no_mistake(world, plan, status, starts):
    world.run("slurm", "--retries=1", "1", "2", *TRAIN, PLAN=plan)
    assert (int(world.read("job_status")), len(world.starts())) == (status, 2 * starts)
    assert not list(world.folder.glob("slurm-*"))


@pytest.mark.parametrize(("signalled", "status"), [(["tasks"], 0), (["batch", "tasks"], 75)])
def test_slurm_continues_after_the_time_limit_but_not_after_scancel(world, signalled, status):
    launcher = world.begin("slurm", "1", "2", *TRAIN, PLAN="wait,wait 0,0")
    world.wait_for_starts(2)
    world.wait_until(lambda: (world.folder / "tasks.pid").exists() and world.read("tasks.pid"))
    for pid in " ".join(world.read(f"{name}.pid") for name in signalled).split():
        os.kill(int(pid), signal.SIGTERM)
    world.finish(launcher)
    assert int(world.read("job_status")) == status


def test_a_preempted_tpu_is_made_again_with_its_code_and_data(world):
    (world.folder / "device").touch()
    env = {"TPU_SPOT": "1", "TPU_DATA": "gs://b/it's $HOME", "TPU_DISK": "vqa", "TPU_CREATE_FLAGS": "--labels=a=b"}
    env |= {"TPU_DEVICE": str(world.folder / "device"), "PLAN": "0,preempt 0,0"}
    assert world.run("tpu", "--retries=0", "run", "mutan", *AWKWARD, **env).stdout == "result\n"
    assert world.starts() == [[*AWKWARD, "--distributed"]] * 4
    request = (
        "gcloud compute tpus queued-resources create pod --node-id=pod --accelerator-type=v5litepod-16"
        " --runtime-version=v2-alpha-tpuv5-lite --spot --data-disk=source=projects/lab/zones/zone-a/disks/vqa,"
        "mode=read-only --labels=a=b --project=lab --zone=zone-a --quiet"
    )
    assert world.calls("resources create") == [request] * 2
    assert len(world.calls("sudo mount -o ro,noload")) == len(world.calls("-r requirements.txt .[tpu]")) == 4
    assert world.read("hosts/1/mutan-host/data/dataset.json") == "gs://b/it's $HOME\n"
    assert not world.calls("--force")
    assert not list(world.folder.rglob("pwned"))
    world.run("tpu", "delete", "--yes")
    assert world.run("tpu", "status").stdout == "pod ABSENT\n"


@pytest.mark.parametrize(("plan", "status", "starts"), [("134,2", 2, 1), ("75,75 0,1", 1, 2)])
def test_a_failed_tpu_job_shows_its_logs_and_keeps_the_tpu(world, plan, status, starts):
    assert "progress of 1" in world.run("tpu", "--retries=0", "run", *TRAIN, PLAN=plan, status=status).stderr
    assert len(world.starts()) == 2 * starts
    assert not world.calls("--spot") + world.calls("resources delete")


def test_a_failed_install_and_a_passing_storage_error_are_retried_on_the_same_tpu(world):
    env = {"TPU_SPOT": "1", "FAILED_INSTALLS": "1", "PLAN": "69,69 0,0"}
    assert world.run("tpu", "run", *TRAIN, **env).stdout == "result\n"
    assert len(world.calls("resources create")) == 1
    assert not world.calls("resources delete")


@pytest.mark.parametrize(("spot", "made_before", "kept"), [("1", False, False), ("1", True, True), ("0", False, True)])
def test_only_a_new_spot_tpu_is_deleted_when_no_install_succeeds(world, spot, made_before, kept):
    if made_before:
        world.run("tpu", "create", TPU_SPOT=spot)
    failed = world.run("tpu", "--retries=1", "run", *TRAIN, TPU_SPOT=spot, FAILED_INSTALLS="99", status=1)
    assert len(world.calls("uv pip")) == 4
    assert (world.folder / "state").exists() == ("is billed until" in failed.stderr) == kept


def test_a_failed_install_on_any_host_is_no_mistake(world):
    world.run("host", "install", FAILED_INSTALLS="1", status=1)


def test_hosts_get_every_file_that_the_build_names_and_the_agent_gets_the_key_once(world):
    world.run("tpu", "create")
    for _ in range(2):
        world.run("tpu", "install", SSH_AUTH_SOCK=str(world.folder / "socket"))
    assert len(world.calls(f"ssh-add {world.folder}")) == 1
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for name in [project["readme"], *project["license-files"]]:
        assert world.read(f"hosts/1/mutan-host/source/{name}") == (ROOT / name).read_text()


@pytest.mark.parametrize(
    ("tpu", "disk", "message"),
    [
        ("v6e-4", "pd-balanced", "does not attach to v6e"),
        ("v5litepod-64", "pd-balanced", "v5litepod-64 has 16"),
        ("v5p-64", "pd-balanced", ""),
        ("v6e-256", "hyperdisk-ml", ""),
    ],
)
def test_no_tpu_is_requested_with_a_disk_that_it_cannot_attach(world, tpu, disk, message):
    finished = world.run("tpu", "create", TPU_TYPE=tpu, TPU_DISK="vqa", DISK_TYPE=disk, status=2 if message else 0)
    assert message in finished.stderr
    assert bool(world.calls("resources create")) == (not message)


def test_a_request_that_fails_is_explained_and_tried_a_bounded_number_of_times(world):
    assert "out of quota" in world.run("tpu", "--retries=1", "run", *TRAIN, PROVISIONED="FAILED", status=1).stderr
    assert len(world.calls("resources create")) == 2


def test_no_job_starts_where_the_data_does_not_fit(world):
    failed = world.run("tpu", "run", *TRAIN, TPU_DATA="gs://b/vqa", BUCKET_BYTES=str(99 * 10**9), status=2)
    assert re.search(r"needs (100\.9|101\.0) GB and 90\.0 GB are free", failed.stderr)  # An empty folder may take room.
    assert not world.calls("rsync") + world.starts()


def test_a_live_job_is_joined_and_never_doubled_and_a_stopped_one_stays_stopped(world):
    first = world.begin("tpu", "run", *TRAIN, PLAN="wait,wait", TPU_POLL="0.1")
    assert any("the job is running" in line for line in first.stderr)
    first.terminate()
    assert world.run("tpu", "status").stdout.count(" running\n") == 2
    for arguments in (["start", *TRAIN], ["run", "mutan", "evaluate"], ["install"]):
        assert "job is running" in world.run("tpu", *arguments, status=2).stderr
    (world.folder / "unreachable").touch()
    assert "not every host answered" in world.run("tpu", "--retries=0", "run", *TRAIN, status=1).stderr
    (world.folder / "unreachable").unlink()
    second = world.begin("tpu", "run", *TRAIN, TPU_POLL="0.1")
    assert any("the job is running" in line for line in second.stderr)
    world.run("tpu", "stop")
    assert world.finish(second).returncode == 130
    assert len(world.starts()) == 2


def test_a_tpu_that_its_owner_deletes_is_not_made_again(world):
    launcher = world.begin("tpu", "run", *TRAIN, PLAN="wait,wait")
    world.wait_for_starts(2)
    (world.folder / "next").write_text("SUSPENDING USER")
    (world.folder / "next").replace(world.folder / "state")
    assert world.finish(launcher).returncode == 130
    assert len(world.calls("resources create")) == 1


def test_a_host_starts_a_job_once_and_notices_its_loss(world):
    for _ in range(2):
        world.run("host", "start", "a", *TRAIN, PLAN="wait")
    world.wait_for_starts(1)
    assert world.run("host", "status").stdout == "job a running\n"
    assert "job is running" in world.run("host", "stage", "gs://b/vqa", status=2).stderr
    os.killpg(os.getpgid(int(world.read("mutan-host/job/pid"))), signal.SIGKILL)
    world.wait_until(lambda: world.run("host", "status").stdout == "job a lost\n")
    assert len(world.starts()) == 1


def test_in_a_container_the_command_itself_gets_sigterm(world):
    launcher = world.begin("host", "run", *TRAIN, PLAN="wait")
    world.wait_for_starts(1)
    launcher.terminate()
    assert world.finish(launcher).returncode == 75


def test_staging_can_be_repeated_but_never_mixes_two_data_sets(world):
    for url in ("gs://b/vqa", "gs://b/vqa/"):
        world.run("host", "stage", url)
    assert "holds other data" in world.run("host", "stage", "gs://b/coco", status=2).stderr
    assert world.read("mutan-host/data/dataset.json") == "gs://b/vqa\n"
