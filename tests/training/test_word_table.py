"""Under `fsdp`, a bag of words sums its vectors where they are stored."""

import json

import jax
import numpy as np
import pytest

from tests.jobs import run_program
from tests.training.test_lowering import program_of

# 26,001 words of 7 entries: each of four shards starts at another place in a row, and the last is padded.
_PROGRAM = """
import json, jax, numpy as np
from mutan_jax.config import parse_config
from mutan_jax.parallel import devices
from mutan_jax.planning.made_up import MadeUpTraining
from mutan_jax.planning.measure import _Losses
from mutan_jax.training.step_runner import StepRunner

def trained(count):
    task, seen = MadeUpTraining(config := parse_config({preset!r}, {settings}), 0.002), _Losses()
    # Half of the words are those where one shard ends and the next begins.
    tokens, words = task._inputs.tokens, len(task.spec.vocabulary.words) + 1
    edges = (words * np.arange(1, 5)[:, None] // 4 + np.arange(-2, 2)).clip(max=words - 1).ravel()
    tokens[:] = np.where(tokens % 2, edges[tokens // 2 % len(edges)], tokens)
    runner = StepRunner(task, config, 3, mesh=devices.mesh_of(jax.devices()[:count]))
    next(runner.run(seen))
    return seen.losses, jax.tree.map(np.ndarray.tolist, jax.device_get(runner.saved("variables")))

print(json.dumps([trained(1), trained(4)]))
"""


@pytest.mark.parametrize("preset", ["tiny_retrieval", "tiny_vqa"])
def test_four_devices_train_to_the_weights_of_one(preset):
    settings = {
        "model.encoder": {"kind": "bag", "size": 7, "dropout": 0.25},
        "optimizer": {"name": "sgd", "learning_rate": 1.0, "clip_norm": 0.5},  # Adam would hide a gradient's scale.
        "features.standardize": False,
        "batch_size": 30,
        "accumulation": 2,
        "parallel": "fsdp",
    }
    (printed,) = run_program(_PROGRAM.format(preset=preset, settings=settings), hosts=1, devices=4)
    alone, sharded = (np.array(jax.tree.leaves(each)) for each in json.loads(printed))
    np.testing.assert_allclose(sharded, alone, atol=2e-5, rtol=0)


@pytest.mark.parametrize(
    ("chips", "overrides", "gathered"),
    [(32, {}, False), (2, {}, True), (32, {"batch_size": 32_768}, True)],
    ids=["a pod", "too much arithmetic", "more rows than words"],
)
def test_the_table_is_gathered_only_where_that_is_cheaper(chips, overrides, gathered):
    assert ("tensor<26001x768xf32>" in program_of("coco_pod", overrides, chips)) == gathered
