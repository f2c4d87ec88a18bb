"""Times the rank-R core written as an equation against `Mutan`, at the paper's sizes, in turns."""

import statistics
from collections.abc import Callable
from pathlib import Path

import jax

from benchmarks.measure import seconds_of
from mutan_jax.fusion import Einsum, Fusion, Mutan

# The leading axes of q and v, then t_q and t_v, t_o, the rank and the outputs.
USES = {"head": ((512,), (512,), 360, 360, 10, 2000), "attention": ((100, 1), (100, 196), 310, 510, 5, 2)}
ROUNDS = 15


def compiled(fusion: Fusion, q: jax.Array, v: jax.Array, training: bool) -> Callable[[], object]:
    variables = jax.jit(fusion.init)(jax.random.key(0), q, v)
    keys = jax.random.split(jax.random.key(1), len(q)) if training else None
    function = jax.jit(jax.grad(lambda *inputs: (fusion.apply(*inputs) ** 2).sum()) if training else fusion.apply)
    return lambda: jax.block_until_ready(function(variables, q, v, keys))


def main(_: Path) -> None:
    for use, (questions, images, size, core_size, rank, outputs) in USES.items():
        q, v = (jax.random.normal(jax.random.key(0), shape) for shape in [(*questions, 2400), (*images, 2048)])
        mutan = Mutan(q_size=size, v_size=size, core_size=core_size, rank=rank, outputs=outputs)
        written = Einsum(sizes={"q": size, "v": size, "o": core_size, "r": rank}, outputs=outputs)
        for training in (True, False):
            calls = [compiled(fusion, q, v, training) for fusion in (written, mutan)]
            _, *rounds = ([seconds_of(call) for call in calls] for _ in range(1 + ROUNDS))
            ours, theirs = (statistics.median(times) for times in zip(*rounds, strict=True))
            work = "gradient with dropout" if training else "forward"
            print(f"{use}, {work}: equation {1e3 * ours:.0f} ms, Mutan {1e3 * theirs:.0f} ms, {ours / theirs:.2f}x")
