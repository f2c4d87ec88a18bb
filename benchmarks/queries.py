"""What a person waits for: `mutan ask` as a whole command, and a search in a loaded gallery."""

import statistics
from pathlib import Path

import numpy as np

import mutan_jax
from benchmarks.extract import BACKBONE, write_photos
from benchmarks.measure import apart, median_seconds, mutan
from benchmarks.synthetic import questions_in, random_questions, write_captions, write_untrained


def untrained_run(scratch: Path) -> Path:
    """Returns one of `mutan_att` over ResNet-50."""
    from mutan_jax.features.backbones import load_backbone

    if not (scratch / "asked").exists():
        apart(write_untrained, scratch / "asked", "mutan_att", questions_in(scratch), {}, load_backbone(BACKBONE)[1])
    return scratch / "asked"


def table(scratch: Path) -> None:
    """Both commands are timed whole, after a first call on some of the rows has compiled them."""
    run, photos = untrained_run(scratch), write_photos(scratch / "photos", 400)
    questions = list(dict.fromkeys(random_questions(np.random.default_rng(1), 4000)))
    for count in (65, 2000):
        rows = (f"{photos[row // 5].name},{question}\n" for row, question in enumerate(questions[:count]))
        (file := scratch / "photos/new.csv").write_text("image,question\n" + "".join(rows))
        mutan("prepare", "table", file, "--out", data := scratch / f"new{count}")
        extracting = mutan("extract", data, "--backbone", BACKBONE).seconds
        asking = mutan("ask", run, "--table", file, "--out", scratch / "answers.csv").seconds
    print(
        f"2,000 questions on 400 photos: {asking:.1f} s, {asking / extracting:.2f}x the {extracting:.1f} s of extract"
    )


def ask(scratch: Path) -> None:
    run = untrained_run(scratch)
    (photo,) = write_photos(scratch / "photos", 1)
    first, *later = (mutan("ask", run, photo, f"w1 w2 w{n}?").seconds for n in range(4))
    print(f"mutan_att with ResNet-50: {first:.1f} s at first, and then {statistics.median(later):.1f} s")


def search(scratch: Path) -> None:
    data = apart(write_captions, scratch / "gallery", 100_000, 3072).folder
    run = apart(write_untrained, scratch / "searched", "flickr8k", data, {"text.vectors": "random"})
    print(f"flickr8k, 100,000 photos: {1e3 * apart(_query_seconds, run):.0f} ms a query")


def _query_seconds(run: Path) -> float:
    gallery, texts = mutan_jax.load(run).gallery(split="test"), (f"w1 w2 w{n}" for n in range(99))
    return median_seconds(lambda: gallery.search(next(texts)))
