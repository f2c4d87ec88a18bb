"""Times `mutan train` and the PyTorch peer in turn, on the same batches, in float32 at the paper's sizes.

Our figure includes the input pipeline. The peer's does not: it is handed each batch ready, in its own layout.
"""

import argparse
import json
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.synthetic import write_dataset
from mutan_jax.config import load_config
from mutan_jax.data.dataset import Dataset
from mutan_jax.tasks.vqa import VqaTask

WARMUP_STEPS = 2


def our_rate(preset: str, data: Path, steps: int, seed: int) -> float:
    """Returns questions per second, as the run's own log gives them after its first line."""
    with tempfile.TemporaryDirectory() as run:
        settings = {"steps": WARMUP_STEPS + steps, "log_every": WARMUP_STEPS, "seed": seed}
        command = [
            sys.executable,
            "-m",
            "mutan_jax",
            "train",
            "--config",
            preset,
            "--data",
            str(data),
            "--workdir",
            run,
        ]
        finished = subprocess.run(
            command + [f"--config.{k}={v}" for k, v in settings.items()], capture_output=True, text=True
        )
        if finished.returncode:
            sys.exit(finished.stderr)
        lines = [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]
    lines = [line for line in lines if "loss" in line]
    lengths = np.diff([line["step"] for line in lines]).tolist()
    return statistics.harmonic_mean([line["examples_per_second"] for line in lines[1:]], lengths)


def peer_rate(preset: str, data: Path, steps: int, seed: int) -> float:
    import torch

    from benchmarks.peer import Peer

    config = load_config(preset, {"seed": seed})
    task = VqaTask(config, Dataset(data))
    vocabulary, device = task.blueprint.vocabulary, "cuda" if torch.cuda.is_available() else "cpu"
    sizes = len(vocabulary.words) + 1, len(vocabulary.answers), task.blueprint.shape[-1]
    model = Peer(config.model.to_dict(), *sizes).to(device)
    optimizer = torch.optim.Adam(model.parameters(), config.optimizer.learning_rate)
    seconds = []
    for step in range(WARMUP_STEPS + steps):
        batch = {name: torch.from_numpy(array).to(device) for name, array in task.batch(step).items()}
        features = batch["features"].float().movedim(-1, 1).contiguous()
        began = time.perf_counter()
        loss = torch.nn.functional.cross_entropy(model(batch["tokens"].long(), features), batch["labels"][:, 0].long())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()
        seconds.append(time.perf_counter() - began)
    return config.batch_size / statistics.fmean(seconds[WARMUP_STEPS:])


def matrix_rate(library: str) -> float:
    """Returns GFLOP/s of the GRU's product, 512 x 2400 x 2400: the yardstick between machines and libraries."""
    operands = np.ones((512, 2400), np.float32), np.ones((2400, 2400), np.float32)
    if library == "jax":
        import jax.numpy as jnp

        left, right = map(jnp.asarray, operands)
    else:
        import torch

        left, right = (torch.from_numpy(x).to("cuda" if torch.cuda.is_available() else "cpu") for x in operands)
    seconds = min(timeit.repeat(lambda: float((left @ right)[0, 0]), number=1, repeat=20))
    return 2 * 512 * 2400**2 / seconds / 1e9


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """Runs in a process of its own, so that neither library's threads or memory burden the other."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=["mutan_noatt", "mutan_att"])
    parser.add_argument("--steps", type=int, default=6, help="timed steps in each round")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    for library in ("jax", "torch"):
        print(f"{library} {version(library)}: {apart(matrix_rate, library):.0f} GFLOP/s", flush=True)
    print("preset        ours q/s  s/step   peer q/s  s/step   ratio  (by round)")
    with tempfile.TemporaryDirectory() as folder:
        data = write_dataset(Path(folder)).folder
        for preset in options.presets:
            rounds = [
                (our_rate(preset, data, options.steps, seed), apart(peer_rate, preset, data, options.steps, seed))
                for seed in range(options.rounds)
            ]
            ours, peer = map(statistics.harmonic_mean, zip(*rounds, strict=True))
            size, ratios = load_config(preset).batch_size, " ".join(f"{a / b:.2f}" for a, b in rounds)
            columns = "  ".join(f"{rate:9.1f} {size / rate:7.2f}" for rate in (ours, peer))
            print(f"{preset:12} {columns}  {ours / peer:5.2f}x  ({ratios})", flush=True)


if __name__ == "__main__":
    main()
