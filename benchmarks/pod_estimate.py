"""Estimates what limits a step on a TPU v5e slice, from the step as XLA compiles it for simulated CPU devices.

Nothing runs, and no TPU is used. Each time is an amount divided by a peak rate, so each is a lower bound.
"""

import argparse
import math

import jax
import numpy as np
from jax.sharding import Mesh

from benchmarks.costs import collective_bytes, size_of, traced_step
from benchmarks.synthetic import LENGTH_COUNTS
from mutan_jax.config import parse_config
from mutan_jax.parallel.devices import mesh_of
from mutan_jax.training.config import Config

# Of a v5e. A link carries 45 GB/s each way, and a ring over the chips uses both ways.
FLOPS, MEMORY, RING_RATE, CHIPS_PER_HOST = 197e12, 16e9, 90e9, 8


def flops_per_chip(config: Config, mesh: Mesh) -> float:
    """XLA counts a loop's body once, so it is given one-word questions, and a GRU's later words are added."""
    encoder = config.model.encoder
    if encoder.kind != "gru":
        return traced_step(config, mesh).lower().compile().cost_analysis()["flops"]
    first_words = traced_step(config, mesh, max_words=1).lower().compile().cost_analysis()["flops"]
    later_words = np.average(np.arange(len(LENGTH_COUNTS)), weights=LENGTH_COUNTS) - 1
    per_word = 3 * 3 * 2 * (encoder.embedding_size + encoder.size) * encoder.size  # Passes, gates, operations.
    return first_words + math.ceil(config.batch_size / mesh.size) * later_words * per_word


def row(preset: str, chips: int, input_rate: float) -> str:
    config = parse_config(preset)
    mesh = mesh_of(jax.devices()[:chips])
    traced = traced_step(config, mesh)
    compiled = traced.lower().compile()
    held, sent = compiled.memory_analysis(), collective_bytes(compiled)
    memory, flops = held.argument_size_in_bytes + held.temp_size_in_bytes, flops_per_chip(config, mesh)
    reduced, read = sent.pop("all-reduce"), size_of(traced.args_info[0][1]) * CHIPS_PER_HOST / chips
    # On a ring, an all-reduce is a reduce-scatter and an all-gather, and each sends all but a chip's own part.
    on_ring = (2 * reduced + sent.pop("all-gather", 0) + chips * sent.pop("reduce-scatter", 0)) * (chips - 1) / chips
    assert not sent, sent
    seconds = {"Arithmetic": flops / FLOPS, "Network": on_ring / RING_RATE, "Input": read / input_rate}
    limit = "Memory" if memory > MEMORY else max(seconds, key=seconds.__getitem__)
    arithmetic, network, reading = (f"{1e3 * each:,.1f} ms" for each in seconds.values())
    needed = read / max(seconds["Arithmetic"], seconds["Network"])
    cells = f"`{preset}`", chips, f"{memory / 1e9:.1f} GB", f"{flops / 1e9:,.0f} GFLOP, {arithmetic}"
    cells += f"{reduced / 1e6:.0f} MB", network, f"{read / 1e6:,.1f} MB, {reading}", f"{needed / 1e9:.1f} GB/s", limit
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=["mutan_noatt_pod", "mutan_att_pod", "coco_pod"])
    parser.add_argument("--chips", type=int, nargs="+", default=[8, 32, 256])
    parser.add_argument("--input-rate", type=float, default=2, help="the GB/s that a host is assumed to read")
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", max(options.chips))
    print("| Preset | Chips | Memory | Arithmetic | All-reduce | Network | Input | Input to keep up | Limit |")
    print("|---" * 9 + "|")
    for preset in options.presets:
        for chips in options.chips:
            print(row(preset, chips, options.input_rate * 1e9), flush=True)


if __name__ == "__main__":
    main()
