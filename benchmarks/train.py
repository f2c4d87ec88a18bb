"""A training step at the paper's sizes, ours and the peer's on the same batches."""

import json
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.arithmetic import matrix_rates, training_flops
from benchmarks.measure import WARMUP, Cost, apart, mutan, peak_gigabytes, steady_seconds
from benchmarks.side_by_side import DTYPES, HEADER, PRESETS, peer_costs, print_row
from benchmarks.synthetic import questions_in
from mutan_jax.aliases import Batch
from mutan_jax.config import parse_config
from mutan_jax.data.dataset import Dataset
from mutan_jax.tasks import start_training

STEPS = 12


def command(scratch: Path) -> None:
    """Our side is `mutan train`, with its input pipeline."""
    _compare(_of_the_command, scratch)


def step_alone(scratch: Path) -> None:
    """Our side is the step on batches that are on the device, as the peer's are. It needs no TensorFlow."""
    _compare(lambda *arguments: apart(_of_the_step, *arguments), scratch)


def _compare(ours: Callable[[str, str, Path], Cost], scratch: Path) -> None:
    data = questions_in(scratch)
    matrix_rates()
    print(HEADER)
    for preset in PRESETS:
        task = start_training(config := parse_config(preset), [Dataset(data)])
        peers = peer_costs(task.spec, map(task.batch, range(STEPS)), scratch, training=True)
        flops = statistics.fmean(training_flops(config, task.batch(step)["tokens"]) for step in range(WARMUP, STEPS))
        for dtype in DTYPES:
            print_row(preset, dtype, ours(preset, dtype, data), *peers[dtype], flops)


def _of_the_command(preset: str, dtype: str, data: Path) -> Cost:
    with tempfile.TemporaryDirectory() as run:
        settings = (
            f"--config.{key}={value}" for key, value in {"steps": STEPS, "log_every": WARMUP, "dtype": dtype}.items()
        )
        whole = mutan("train", "--config", preset, "--data", data, "--workdir", run, *settings)
        lines = [
            line for line in map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines()) if "loss" in line
        ][1:]
    print(f"{'':23}(the next row waits {np.mean([line['input_wait'] for line in lines]):.1%} of the time for input)")
    rate = statistics.harmonic_mean(line["examples_per_second"] for line in lines)
    return whole._replace(seconds=parse_config(preset).batch_size / rate)


def _of_the_step(preset: str, dtype: str, data: Path) -> Cost:
    import jax
    import optax

    from mutan_jax import create_state, train_step

    task, key = start_training(parse_config(preset, {"dtype": dtype}), [Dataset(data)]), jax.random.key(0)
    state = create_state(task.init(key), optax.adam(1e-4), key)
    compiled = jax.jit(train_step, static_argnums=2, donate_argnums=0)

    def step(batch: Batch) -> None:
        nonlocal state
        state, _ = jax.block_until_ready(compiled(state, batch, task.loss))

    def load(number: int) -> Batch:
        return jax.block_until_ready(jax.device_put(task.batch(number)))

    seconds = steady_seconds(step, load, STEPS, on_gpu=jax.default_backend() != "cpu")
    on_device = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0) / 1e9
    return Cost(seconds, on_device or peak_gigabytes())
