"""`mutan evaluate` on 20,000 questions, five to an image, against the peer.

Ours is `mutan_jax.evaluate` in a new process, from opening the run to the score, with the compilation cache filled. The
peer's is its forward passes alone, timed on a sample of the batches. Neither counts its imports.
"""

from pathlib import Path

import numpy as np

from benchmarks.arithmetic import evaluation_flops, matrix_rates
from benchmarks.measure import apart, mutan, seconds_of
from benchmarks.side_by_side import DTYPES, HEADER, PRESETS, peer_costs, print_row
from benchmarks.synthetic import questions_in, write_untrained
from mutan_jax.cli.process import keep_compilations
from mutan_jax.config import parse_config
from mutan_jax.data.dataset import Dataset
from mutan_jax.features.store import FeatureStore
from mutan_jax.tasks import start_training
from mutan_jax.workflows.load import evaluate

PEER_BATCHES = 12


def _of_the_call(run: Path) -> float:
    return seconds_of(lambda: evaluate(run, split="test"))


def main(scratch: Path) -> None:
    dataset = Dataset(questions_in(scratch))
    keep_compilations()
    matrix_rates()
    print(HEADER)
    for preset in PRESETS:
        spec = start_training(config := parse_config(preset), [dataset]).spec
        inputs = spec.inputs(dataset.split("test"), FeatureStore(dataset.features_folder, config.feature_kind))
        size, count = config.batch_size, len(inputs.tokens)
        batches = (
            inputs.take(slice(start, start + size)) for start in np.linspace(0, count - size, PEER_BATCHES, dtype=int)
        )
        peers = peer_costs(spec, batches, scratch, training=False)
        flops = evaluation_flops(config, inputs.tokens, len(np.unique(inputs.feature_rows)))
        for dtype in DTYPES:
            run = apart(write_untrained, scratch / f"{preset}-{dtype}", preset, dataset.folder, {"dtype": dtype})
            mutan("predict", run, "--out", scratch / "results.json")
            peer, form = peers[dtype]
            whole = mutan("evaluate", run, "--split", "test")
            print(f"{'':23}(the next row takes {whole.seconds:.1f} s as a whole command)")
            ours = whole._replace(seconds=apart(_of_the_call, run))
            print_row(preset, dtype, ours, peer._replace(seconds=peer.seconds * count / size), form, flops)
