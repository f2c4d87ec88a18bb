"""Data sets of random words and features, with the shapes and the sentence lengths of VQA v2 and of Flickr8k."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pyarrow as pa

from benchmarks.measure import apart
from mutan_jax.config import parse_config
from mutan_jax.data.dataset import Dataset
from mutan_jax.data.records import CAPTIONS, QUESTIONS, Caption, Question
from mutan_jax.features.writer import StoreWriter
from mutan_jax.runs.record import RunRecord
from mutan_jax.tasks import start_training
from mutan_jax.tasks.retrieval.spec import RetrievalSpec
from mutan_jax.tasks.vqa.spec import VqaSpec

LENGTH_COUNTS = np.array(VqaSpec.TYPICAL.lengths)
CAPTION_LENGTH_COUNTS = np.array(RetrievalSpec.TYPICAL.lengths)
PREFIX_EXPONENTS = (2.2, 2.0, 1.9, 1.4, 1.25)  # Of the Zipf law of the word at each place, and then of all later ones.
WORDS, ANSWERS, IMAGES, GRID = 13_000, 2_000, 1_000, (14, 14, 2048)


def random_questions(random: np.random.Generator, count: int) -> list[str]:
    """Of 48,000, the distinct prefixes are 38% of all. In VQA they are a third, so these share a little less."""
    lengths = random.choice(len(LENGTH_COUNTS), count, p=LENGTH_COUNTS / LENGTH_COUNTS.sum())
    exponents = np.array([*PREFIX_EXPONENTS, *PREFIX_EXPONENTS[-1:] * len(LENGTH_COUNTS)])[: len(LENGTH_COUNTS)]
    words = random.zipf(exponents, (count, len(exponents))) % WORDS
    return [" ".join(f"w{word}" for word in row[:length]) for row, length in zip(words.tolist(), lengths, strict=True)]


def write_features(dataset: Dataset, shape: tuple[int, ...]) -> None:
    random, kinds = np.random.default_rng(0), {"pooled": shape[-1:]} | ({"grid": shape} if len(shape) > 1 else {})
    writer = StoreWriter(dataset.features_folder, dataset.images(), kinds, {"random": 0})
    block = {kind: random.standard_normal((100, *each), np.float32).astype(np.float16) for kind, each in kinds.items()}
    while writer.missing:
        block["pooled"] = random.standard_normal(block["pooled"].shape, np.float32)
        if "grid" in block:  # Or the blocks would be twins, and none held out.
            block["grid"][:, 0, 0] = block["pooled"]
        writer.append({kind: rows[: len(writer.missing)] for kind, rows in block.items()})
    writer.finish()


def write_dataset(folder: Path) -> Dataset:
    """Training has so many questions that no timed batch shares one with another. Test has five to an image."""
    random = np.random.default_rng(0)

    def table(count: int, images: int, *texts: str) -> pa.Table:
        rows = []
        for index, text in enumerate([*texts, *random_questions(random, count - len(texts))]):
            answer = f"a{index % ANSWERS}"
            rows.append(Question(index, f"{index * images // count}.jpg", text, answer, (answer,) * 10)._asdict())
        return pa.Table.from_pylist(rows, QUESTIONS.schema)

    every_word = (" ".join(f"w{n}" for n in range(start, start + 6)) for start in range(0, WORDS, 6))
    tables = {"train": table(50_000, IMAGES, *every_word), "val": table(16, 16), "test": table(20_000, 4_000)}
    write_features(dataset := Dataset.write(folder, tables, task="vqa", metric="vqa", photos=str(folder)), GRID)
    return dataset


def write_few_questions(folder: Path) -> Path:
    """Is for `tiny_vqa`: 1,000 questions with 20 answers, on 200 small grids."""
    texts = random_questions(np.random.default_rng(0), 1000)
    rows = [Question(n, f"{n // 5}.jpg", text, f"a{n % 20}", (f"a{n % 20}",))._asdict() for n, text in enumerate(texts)]
    tables = {
        split: pa.Table.from_pylist(own, QUESTIONS.schema)
        for split, own in {"train": rows[:800], "val": rows[800:]}.items()
    }
    write_features(Dataset.write(folder, tables, task="vqa", metric="exact", photos=str(folder)), (4, 4, 128))
    return folder


def questions_in(scratch: Path) -> Path:
    """Writes the data set once for all benchmarks."""
    return (
        scratch / "questions"
        if (scratch / "questions").exists()
        else apart(write_dataset, scratch / "questions").folder
    )


def write_untrained(
    folder: Path, preset: str, data: Path, changes: dict[str, Any], origin: dict[str, Any] | None = None
) -> Path:
    config = parse_config(preset, changes)
    task = start_training(config, [Dataset(data)])
    spec = dataclasses.replace(task.spec, origin=origin or task.spec.origin)
    RunRecord(spec, data, {}).write_with(task.init(jax.random.key(0)), 1, folder)
    return folder


def write_captions(folder: Path, test_images: int, channels: int) -> Dataset:
    """Each image has five captions, of 4,000 words that training knows."""
    random, counts = np.random.default_rng(0), {"train": 2000, "val": 10, "test": test_images}
    names = {split: [f"{split}{index}.jpg" for index in range(count)] for split, count in counts.items()}

    shares = CAPTION_LENGTH_COUNTS / CAPTION_LENGTH_COUNTS.sum()
    lengths = iter(random.choice(len(shares), 5 * sum(counts.values()), p=shares))

    def caption() -> str:
        return " ".join(f"w{word}" for word in random.integers(4000, size=next(lengths)).tolist())

    rows = {
        split: [Caption(n, name, caption())._asdict() for name in names[split] for n in range(5)] for split in names
    }
    tables = {split: pa.Table.from_pylist(rows[split], CAPTIONS.schema) for split in rows}
    dataset = Dataset.write(folder, tables, task="retrieval", metric="recall", photos=str(folder))
    write_features(dataset, (channels,))
    return dataset
