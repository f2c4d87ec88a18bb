"""Data sets of random words and features, with the shapes and the sentence lengths of VQA v2 and of Flickr8k."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from mutan_jax.data.dataset import SCHEMAS, Dataset
from mutan_jax.data.formats.captions import Caption
from mutan_jax.data.formats.questions import Question
from mutan_jax.data.store import StoreWriter

# How many of 48,000 real questions have 0, 1, 2, ... words.
LENGTH_COUNTS = np.array(
    [0, 0, 2, 1477, 5504, 12489, 9721, 9108, 4735, 2380, 1269, 619, 353, 177, 102, 49, 34, 19, 14, 9]
)
# The same for the 30,000 training captions of Flickr8k, cut at 30 words.
CAPTION_LENGTH_COUNTS = np.fromstring(
    "0 0 15 125 340 853 1949 2500 2919 3317 3311 3132 2771 2334 1864 1338 979 684 "
    "518 369 213 138 105 80 51 36 19 10 8 9 13",
    sep=" ",
)
OPENING_EXPONENTS = (2.2, 2.0, 1.9, 1.4, 1.25)  # Of the Zipf law of the word at each place, and then of all later ones.
WORDS, ANSWERS, IMAGES, GRID = 13_000, 2_000, 1_000, (14, 14, 2048)


def random_questions(random: np.random.Generator, count: int) -> list[str]:
    """Their openings are shared about as VQA's are: reading each distinct one once is a third of reading them all."""
    lengths = random.choice(len(LENGTH_COUNTS), count, p=LENGTH_COUNTS / LENGTH_COUNTS.sum())
    exponents = np.array([*OPENING_EXPONENTS, *OPENING_EXPONENTS[-1:] * len(LENGTH_COUNTS)])[: len(LENGTH_COUNTS)]
    words = random.zipf(exponents, (count, len(exponents))) % WORDS
    return [" ".join(f"w{word}" for word in row[:length]) for row, length in zip(words.tolist(), lengths, strict=True)]


def write_features(dataset: Dataset, shape: tuple[int, ...]) -> None:
    random, kinds = np.random.default_rng(0), {"pooled": shape[-1:]} | ({"grid": shape} if len(shape) > 1 else {})
    writer = StoreWriter(dataset.features_folder, dataset.images(), kinds, {"random": 0})
    block = {kind: random.standard_normal((100, *each), np.float32).astype(np.float16) for kind, each in kinds.items()}
    while writer.missing:
        block["pooled"] = random.standard_normal(block["pooled"].shape, np.float32)
        writer.append({kind: rows[: len(writer.missing)] for kind, rows in block.items()})
    writer.finish()


def write_dataset(folder: Path, test_questions: int = 20_000) -> Dataset:
    """Training has so many questions that no timed batch shares one with another. Test has five to an image."""
    random = np.random.default_rng(0)

    def table(count: int, images: int) -> pa.Table:
        rows = []
        for index, text in enumerate(random_questions(random, count)):
            answer = f"a{index % ANSWERS}"
            rows.append(Question(index, f"{index * images // count}.jpg", text, answer, (answer,) * 10)._asdict())
        return pa.Table.from_pylist(rows, SCHEMAS["vqa"])

    tables = {"train": table(50_000, IMAGES), "val": table(16, 16), "test": table(test_questions, test_questions // 5)}
    write_features(dataset := Dataset.write(folder, tables, task="vqa", metric="vqa", photos=str(folder)), GRID)
    return dataset


def write_captions(folder: Path, test_images: int, channels: int) -> Dataset:
    """Each image has five captions, of 4,000 words that training knows."""
    random, counts = np.random.default_rng(0), {"train": 2000, "val": 10, "test": test_images}
    names = {split: [f"{split}{index}.jpg" for index in range(count)] for split, count in counts.items()}

    def caption() -> str:
        length = random.choice(len(CAPTION_LENGTH_COUNTS), p=CAPTION_LENGTH_COUNTS / CAPTION_LENGTH_COUNTS.sum())
        return " ".join(f"w{word}" for word in random.integers(4000, size=length))

    rows = {
        split: [Caption(n, name, caption())._asdict() for name in names[split] for n in range(5)] for split in names
    }
    tables = {split: pa.Table.from_pylist(rows[split], SCHEMAS["retrieval"]) for split in rows}
    dataset = Dataset.write(folder, tables, task="retrieval", metric="recall", photos=str(folder))
    write_features(dataset, (channels,))
    return dataset
