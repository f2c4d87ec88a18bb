"""Times the scoring of all pairs of captions and images, in float32.

Each m-CNN scores 1,000 x 5,000 pairs, from word ids and stored features. The PyTorch peer is timed on a slice of those
pairs, with the same weights, and must give the same scores. Then `mutan evaluate` ranks 5,000 x 25,000 pairs with the
factored matcher, in a process of its own.
"""

import time
from pathlib import Path

import jax
import numpy as np
from flax import traverse_util

from benchmarks.measure import apart, mutan
from benchmarks.synthetic import write_captions, write_untrained
from mutan_jax.config import parse_config
from mutan_jax.data.dataset import Dataset
from mutan_jax.features.store import FeatureStore
from mutan_jax.models.mcnn import LEVELS
from mutan_jax.runs.spec import Member
from mutan_jax.tasks import start_training
from mutan_jax.tasks.retrieval.ranking import score_rows

IMAGES, CAPTIONS, PEER_BATCHES = 1000, 5000, 20


def untrained(level: str, data: Path) -> Member:
    dataset = Dataset(data)
    spec = start_training(parse_config(f"mcnn_{level}", {"features.sqrt": False}), [dataset]).spec
    inputs = spec.inputs(dataset.split("test"), FeatureStore(dataset.features_folder, "pooled"))
    return Member(spec, jax.jit(spec.init)(jax.random.key(0)), inputs)


def our_seconds(level: str, data: Path) -> tuple[float, float, np.ndarray]:
    """Returns the time of a first call, which compiles, and of a second; and the first captions' scores."""
    member, scores, seconds = (
        jax.block_until_ready(untrained(level, data)),
        np.empty((CAPTIONS, IMAGES), np.float32),
        [],
    )
    for _ in range(2):
        began = time.perf_counter()
        for rows, captions in score_rows([member]):
            scores[captions] = rows
        seconds.append(time.perf_counter() - began)
    return seconds[0], seconds[1], scores[:PEER_BATCHES]


def peer_seconds(level: str, data: Path, expected: np.ndarray) -> float:
    """A batch is one caption with each of the 1,000 images. The median batch stands for all."""
    import torch

    from benchmarks.mcnn_peer import pair_scores

    _, variables, inputs = untrained(level, data)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    flat = traverse_util.flatten_dict(variables["params"], sep="/")
    weights = {name: torch.tensor(np.asarray(array), device=device) for name, array in flat.items()}
    features = torch.tensor(inputs.store.gather(inputs.feature_rows[::5]), device=device).float()
    seconds = []
    for caption, ours in zip(inputs.tokens, expected, strict=False):
        tokens = torch.tensor(np.pad(caption, (0, 30 - len(caption))), device=device).long().repeat(IMAGES, 1)
        began = time.perf_counter()
        with torch.inference_mode():
            scores = pair_scores(weights, level, tokens, features).cpu()
        seconds.append(time.perf_counter() - began)
        np.testing.assert_allclose(scores, ours, atol=1e-2 * np.abs(ours).max())  # Loose enough for TF32.
    return float(np.median(seconds)) * CAPTIONS


def main(scratch: Path) -> None:
    data = write_captions(scratch / "small", IMAGES, channels=2048).folder
    print("level  first call, s  second, s   peer, s    ratio")
    for level in LEVELS:
        first, second, scores = apart(our_seconds, level, data)
        peer = apart(peer_seconds, level, data, scores)
        print(f"{level:5} {first:14.2f} {second:10.2f} {peer:9.0f} {peer / second:7.1f}x", flush=True)
    data = write_captions(scratch / "many", 5000, channels=3072).folder
    run = apart(write_untrained, scratch / "factored", "flickr8k", data, {"text.vectors": "random"})
    print("flickr8k, 5,000 x 25,000: {:.1f} s, {:.2f} GB".format(*mutan("evaluate", run, "--split", "test")))
