"""Running each side in a process of its own, so that neither library's threads or memory burden the other."""

import functools
import multiprocessing
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

WARMUP = 2  # Steps on a CPU, and passes over all the batches on a GPU.
_TIMED_PASSES = 9


class Cost(NamedTuple):
    seconds: float
    gigabytes: float  # The peak of resident memory, or on a GPU of its own, with all the batches.


def apart(function: Callable[..., Any], *arguments: Any, huge_pages: bool = True) -> Any:
    """`huge_pages` are what `mutan` gives itself. A peer's best form gets them too."""
    tunables = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1" if huge_pages else ""}
    with mock.patch.dict(os.environ, tunables), ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def mutan(*arguments: object) -> Cost:
    """Runs the program as a user does, from its start to its exit."""
    return apart(_program, arguments, huge_pages=False)  # Linux counts a parent's peak memory as its child's too.


def _program(arguments: tuple[object, ...]) -> Cost:
    with tempfile.TemporaryFile("w+") as printed:
        began = time.perf_counter()
        command = [sys.executable, "-m", "mutan_jax", *map(str, arguments)]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=printed, stderr=printed).pid, 0)
        if status:
            printed.seek(0)
            sys.exit(printed.read())
    return Cost(time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e9)


def seconds_of(function: Callable[[], Any]) -> float:
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def median_seconds(function: Callable[[], Any], repeats: int = 9) -> float:
    function()
    return statistics.median(seconds_of(function) for _ in range(repeats))


def steady_seconds[Batch](
    step: Callable[[Batch], Any], load: Callable[[int], Batch], count: int, on_gpu: bool
) -> float:
    """Returns the time of a step on batches that are loaded beforehand. `step` must wait for its result.

    A GPU's libraries choose kernels anew for each shape, and its steps are short. So there the batches stay loaded, and
    the result is that of the median pass over them.
    """
    if not on_gpu:
        seconds = [seconds_of(functools.partial(step, load(number))) for number in range(count)]
        return statistics.fmean(seconds[WARMUP:])
    batches = list(map(load, range(count)))
    passes = [seconds_of(lambda: list(map(step, batches))) for _ in range(WARMUP + _TIMED_PASSES)]
    return statistics.median(passes[WARMUP:]) / count


def peak_gigabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e9
