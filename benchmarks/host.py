"""A host's own work on a pod: for a step of 4,096 questions, and for a validation of 214,000."""

from pathlib import Path

import jax
import numpy as np
import pyarrow as pa

from benchmarks.measure import seconds_of
from mutan_jax.config import parse_config
from mutan_jax.data.dataset import Dataset
from mutan_jax.data.records import QUESTIONS, Question
from mutan_jax.features.placement import Placement
from mutan_jax.features.writer import StoreWriter
from mutan_jax.tasks import start_training
from mutan_jax.training.blocks import Blocks

SIZES = {"train": (443_757, 82_783), "val": (214_354, 40_504)}  # VQA v2's questions and images.
CHIPS, CHIPS_PER_HOST, BLOCKS = 32, 8, 12


def main(scratch: Path) -> None:
    """The model and its features are tiny, as the host's work does not depend on them."""
    small = {"model.glimpses": 0, "model.encoder": {"kind": "bag", "size": 4}, "answers.classes": 16}
    small |= {f"model.fusion.{key}": 4 for key in ("q_size", "v_size", "core_size", "rank")}
    config = parse_config("mutan_att_pod", small | {"dtype": "float32"})
    task = start_training(config, [_questions(scratch / "host")])
    blocks = Blocks(task, config, Placement.of(task.feature_rows, CHIPS, room=10**5), slice(0, CHIPS_PER_HOST))
    blocks.block(0, 1)
    steps = BLOCKS * blocks.steps
    seconds = seconds_of(lambda: [blocks.block(first, steps) for first in range(0, steps, blocks.steps)])
    print(f"Sampling, routing and packing a step: {1e3 * seconds / steps:.2f} ms, {blocks.steps} steps to a block")

    task.hold_validation(Placement.of(task.val_feature_rows, jax.device_count(), room=10**5))
    variables = task.init(jax.random.key(0))
    print(f"The first validation, with its table of scores: {seconds_of(lambda: task.validate(variables)):.1f} s")
    print(f"A later one, the tiny model's arithmetic included: {seconds_of(lambda: task.validate(variables)):.3f} s")


def _questions(folder: Path) -> Dataset:
    random, tables = np.random.default_rng(0), {}
    for split, (count, images) in SIZES.items():
        answers = random.zipf(1.6, (count, 10)).clip(max=3000).astype(str).tolist()
        text = "what is on the table there"
        rows = [Question(n, f"{split}{n % images}", text, given[0], given) for n, given in enumerate(answers)]
        tables[split] = pa.table(list(zip(*rows, strict=True)), schema=QUESTIONS.schema)
    dataset = Dataset.write(folder, tables, task="vqa", metric="vqa", photos=".")
    writer = StoreWriter(dataset.features_folder, dataset.images(), {"pooled": (8,)}, {"random": 0})
    writer.append({"pooled": random.random((len(writer.missing), 8))})
    writer.finish()
    return dataset
