"""Times `mutan prepare`, and a later `mutan train` up to its first step, at the size of VQA v2 and at a tenth of it."""

import csv
import json
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.measure import apart, mutan
from benchmarks.synthetic import ANSWERS, random_questions, write_features
from mutan_jax.data.dataset import Dataset

QUESTIONS = {"train": 445_000, "val": 215_000}


def write_sources(folder: Path, share: float) -> None:
    """Writes the same questions, five to an image and with ten answers each, as VQA's files and as a table."""
    random, first = np.random.default_rng(0), 0
    with (folder / "table.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["image", "split", "question", *(f"answer{n}" for n in range(1, 11))])
        for split, count in QUESTIONS.items():
            questions, annotations = [], []
            for number, text in enumerate(random_questions(random, int(count * share)), first):
                ids = {"question_id": number, "image_id": number // 5}
                answers = [f"answer {n}" for n in (number + random.zipf(2, 10)) % ANSWERS]
                given = [{"answer": a, "answer_confidence": "yes", "answer_id": n} for n, a in enumerate(answers)]
                types = {"question_type": text.split()[0], "answer_type": "other"}
                questions.append(ids | {"question": text})
                annotations.append(ids | types | {"multiple_choice_answer": answers[0], "answers": given})
                table.writerow([ids["image_id"], split, text, *answers])
            first += len(questions)
            for name, content in {
                "OpenEnded_mscoco": {"questions": questions},
                "mscoco": {"annotations": annotations},
            }.items():
                (folder / f"v2_{name}_{split}2014_{next(iter(content))}.json").write_text(json.dumps(content))


def seconds_to_start(data: Path) -> float:
    """Returns the time from the start of the process to the point where it would begin to compile its first step."""
    from mutan_jax import train
    from mutan_jax.training.loop import Loop

    def stop(*_: object) -> None:
        raise StopIteration(time.time())

    Loop.run = stop
    try:
        train("mutan_noatt", data, data / "run", {"answers.targets": "sampled"})
    except StopIteration as reached:
        return reached.value
    raise AssertionError("Training did not start.")


def main(_: Path) -> None:
    print("questions  format  prepare, s    GB  train's start, s")
    for share in (0.1, 1):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            apart(write_sources, folder, share)
            for format, source in {"vqa": folder, "table": folder / "table.csv"}.items():
                cost = mutan("prepare", format, source, "--out", folder / format)
                dataset = Dataset(folder / format)
                apart(write_features, dataset, (2048,))
                began = time.time()
                start = apart(seconds_to_start, dataset.folder) - began
                count = sum(dataset.counts.values())
                print(f"{count:9,}  {format:6} {cost.seconds:11.1f} {cost.gigabytes:5.2f} {start:17.1f}", flush=True)
