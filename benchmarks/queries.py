"""What a person waits for: `mutan ask` from its start to the answer, and a search in a loaded gallery."""

import statistics
from pathlib import Path

import mutan_jax
from benchmarks.extract import BACKBONE, write_photos
from benchmarks.measure import apart, median_seconds, mutan
from benchmarks.synthetic import questions_in, write_captions, write_untrained


def ask(scratch: Path) -> None:
    from mutan_jax.features.backbones import load_backbone

    origin = load_backbone(BACKBONE)[1] | {"size": 448, "relu": "before"}
    run = apart(write_untrained, scratch / "asked", "mutan_att", questions_in(scratch), {}, origin)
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
