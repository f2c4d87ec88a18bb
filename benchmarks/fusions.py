"""Fusions alone, forward and backward in float32: the attention's core, and each that `block.bootstrap.pytorch` has.

All but the first take 512 pairs of 2,400 and 2,048 entries to 2,000 outputs. That package's MCB no longer runs, and its
concatenation is an MLP.
"""

import functools
import statistics
from pathlib import Path
from typing import Any

from benchmarks.measure import apart, median_seconds

_PAIRS, _REGIONS = [(512, 2400), (512, 2048)], [(100, 1, 310), (100, 196, 310)]
_PLAIN = {"activation": "none"}
# By our kind: our options, the peer's class and its options. Sizes are the defaults of whichever side has the smaller.
_NAMESAKES: dict[str, tuple[dict[str, Any], str, dict[str, Any]]] = {
    "mutan": (_PLAIN, "Mutan", {"mm_dim": 360, "rank": 10}),
    "dense_tucker": (_PLAIN, "Tucker", {"mm_dim": 160}),
    "mlb": ({"activation": "relu", "core_activation": "none"}, "MLB", {}),
    "block": ({}, "Block", {}),
    "block_tucker": ({}, "BlockTucker", {}),
    "mfb": ({}, "MFB", {"normalize": True}),
    "mfh": ({}, "MFH", {"normalize": True}),
    "linear_sum": ({}, "LinearSum", {}),
}


def main(_: Path) -> None:
    print("fusion          ours, ms  peer, ms   ratio")
    ratios = []
    for kind in ("attention", *_NAMESAKES):
        ours, peer = apart(_ours, kind), apart(_peers, kind)
        ratios += [peer / ours] * (kind != "attention")
        print(f"{kind:14} {1e3 * ours:9.1f} {1e3 * peer:9.1f} {peer / ours:6.2f}x", flush=True)
    print(f"The geometric mean of the namesakes: {statistics.geometric_mean(ratios):.2f}x")


def _ours(kind: str) -> float:
    import jax

    from mutan_jax.fusion import FUSIONS, Mutan

    if kind == "attention":
        fusion, method, shapes = Mutan(q_size=310, v_size=310, core_size=510, rank=5), "join", _REGIONS
    else:
        fusion, method, shapes = FUSIONS[kind](outputs=2000, **_NAMESAKES[kind][0]), "__call__", _PAIRS
    inputs = [jax.random.normal(jax.random.key(n), shape) for n, shape in enumerate(shapes)]
    variables = jax.jit(functools.partial(fusion.init, method=method))(jax.random.key(0), *inputs)
    both = jax.jit(jax.grad(lambda *operands: (fusion.apply(*operands, method=method) ** 2).sum(), (0, 1, 2)))
    return median_seconds(lambda: jax.block_until_ready(both(variables, *inputs)))


def _peers(kind: str) -> float:
    from block import fusions

    from benchmarks.peer import RegionCore
    from benchmarks.peer_runs import fusion_seconds

    if kind == "attention":
        sizes = {"kind": "mutan", "q_size": 310, "v_size": 310, "core_size": 510, "rank": 5}
        return fusion_seconds(functools.partial(RegionCore, sizes), _REGIONS)
    _, name, options = _NAMESAKES[kind]
    return fusion_seconds(functools.partial(getattr(fusions, name), [2400, 2048], 2000, **options), _PAIRS)
