"""Runs ours and the PyTorch peers in turn, and prints the ratios. Run nothing else beside it."""

import argparse
import importlib
import platform
import tempfile
from importlib.metadata import version
from pathlib import Path

PARTS = {
    "train": "train:command",
    "step": "train:step_alone",
    "evaluate": "evaluate:main",
    "fusions": "fusions:main",
    "extract": "extract:main",
    "towers": "towers:main",
    "sweep": "sweep:main",
    "table": "queries:table",
    "http": "clients:main",
    "feed": "feed:main",
    "host": "host:main",
    "ask": "queries:ask",
    "search": "queries:search",
    "scoring": "scoring:main",
    "equation": "equation:main",
    "prepare": "prepare:main",
}

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)} (default: all but step)")
parts = parser.parse_args().parts or [part for part in PARTS if part != "step"]
if strange := set(parts) - PARTS.keys():
    parser.error(f"unknown part: {strange.pop()}")
print(f"Python {platform.python_version()}, JAX {version('jax')}, PyTorch {version('torch')}")
with tempfile.TemporaryDirectory() as scratch:
    for part in parts:
        module, function = PARTS[part].split(":")
        print(f"\n== {part}", flush=True)
        getattr(importlib.import_module(f"benchmarks.{module}"), function)(Path(scratch))
