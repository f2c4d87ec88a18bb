"""A sweep of three variants of `tiny_vqa`, with one seed and with eight, each as a whole first command."""

import os
import tempfile
from pathlib import Path
from unittest import mock

from benchmarks.measure import apart, mutan
from benchmarks.synthetic import write_few_questions

_SWEEP = """
from mutan_jax.grid import grid

def get_sweep():
    return grid("tiny_vqa", {"model.fusion.rank": [1, 2, 4]})
"""


def main(scratch: Path) -> None:
    data, seconds = apart(write_few_questions, scratch / "few_questions"), {}
    (file := scratch / "ranks.py").write_text(_SWEEP)
    for seeds in (1, 8):
        with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, XDG_CACHE_HOME=folder):
            options = "--config", file, "--data", data, "--workdir", f"{folder}/runs", "--seeds", seeds
            seconds[seeds] = mutan("sweep", *options).seconds
    print(f"{seconds[1]:.1f} s with one seed and {seconds[8]:.1f} s with eight: {seconds[8] / seconds[1]:.2f}x")
