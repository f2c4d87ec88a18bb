"""Jobs of real processes on loopback, each with simulated devices."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import jax

import mutan_jax
from mutan_jax.training.checkpoints import Checkpoint

_AS_ONE_HOST = """
import contextlib, os, sys
sys.stdout = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)  # Gloo prints from native code.
from mutan_jax.parallel import hosts
coordinator, count, host = sys.argv[2::2] or [None] * 3
with hosts.joined(coordinator, int(count), int(host)) if coordinator else contextlib.nullcontext():
    exec({program!r})
"""


def environment(devices):
    compiled = jax.config.jax_compilation_cache_dir
    cache = {"JAX_COMPILATION_CACHE_DIR": compiled, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.1"}
    cpu = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    return os.environ | cache | cpu


class Job(contextlib.AbstractContextManager):
    """Takes Python's arguments for each host. No process outlives the block."""

    def __init__(self, *commands, devices=2):
        with socket.create_server(("127.0.0.1", 0)) as free:
            coordinator = f"127.0.0.1:{free.getsockname()[1]}"
        self._folder, self.processes = tempfile.TemporaryDirectory(), []
        for host, command in enumerate(commands):
            place = ["--coordinator", coordinator, "--num-processes", len(commands), "--process-id", host]
            arguments = [sys.executable, *map(str, [*command, *(place if len(commands) > 1 else [])])]
            with self._file(host, "out").open("w") as out, self._file(host, "err").open("w") as err:
                self.processes.append(subprocess.Popen(arguments, env=environment(devices), stdout=out, stderr=err))

    def statuses(self, timeout=1200):
        return [process.wait(timeout) for process in self.processes]

    def printed(self, stream):
        return [self._file(host, stream).read_text() for host in range(len(self.processes))]

    def succeed(self):
        assert not any(self.statuses()), "\n".join(self.printed("err"))
        return self.printed("out")

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.wait()
        self._folder.cleanup()

    def _file(self, host, stream):
        return Path(self._folder.name, f"{host}.{stream}")


def command(*arguments):
    return ["-m", "mutan_jax", *arguments]


def train_command(preset, data, folder, overrides):
    settings = [f"--config.{key}={value}" for key, value in overrides.items()]
    return command("train", "--config", preset, "--data", data, "--workdir", folder, *settings)


def run_program(program, hosts, devices):
    """Runs the same Python on each host, and returns what each printed."""
    with Job(*[["-c", _AS_ONE_HOST.format(program=program)]] * hosts, devices=devices) as job:
        return job.succeed()


def curve(folder, name="loss"):
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [(line["step"], line[name]) for line in lines if name in line]


def latest(folder):
    checkpoint = Checkpoint(folder, "latest")
    return checkpoint.step, jax.device_get(checkpoint.restore({"variables": mutan_jax.load(folder).variables}))
