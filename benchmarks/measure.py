"""Running each side in a process of its own, so that neither library's threads or memory burden the other."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple


class Cost(NamedTuple):
    seconds: float
    gigabytes: float  # The peak of resident memory.


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def mutan(*arguments: object) -> Cost:
    """Runs the program as a user does, from its start to its exit."""
    with tempfile.TemporaryFile("w+") as printed:
        began = time.perf_counter()
        command = [sys.executable, "-m", "mutan_jax", *map(str, arguments)]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=printed, stderr=printed).pid, 0)
        if status:
            printed.seek(0)
            sys.exit(printed.read())
    return Cost(time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e9)
