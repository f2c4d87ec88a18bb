"""SigLIP's two towers against `transformers` in float32, with decoding and tokenizing. No side's start is counted."""

import functools
import json
import subprocess
from pathlib import Path

from benchmarks.extract import write_photos
from benchmarks.measure import apart, seconds_of

NAME, PHOTOS, TEXTS = "google/siglip-base-patch16-224", 32, 128
_PEER = Path(__file__).with_name("towers_peer.py")


def main(scratch: Path) -> None:
    files = list(map(str, write_photos(scratch / "photos", PHOTOS)))
    texts = [f"a dog with {number} spots jumps into a lake" for number in range(TEXTS)]
    ours = apart(_ours, files, texts)
    command = [_PEER.parents[1] / ".venv-transformers/bin/python", _PEER, NAME, json.dumps([files, texts])]
    peers = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    for side, seconds, forms in zip(("photo", "text"), ours, peers, strict=True):
        print(f"ours: {1e3 * seconds:.1f} ms a {side}")
        for form, peer in forms.items():
            print(f"  transformers, {form}: {1e3 * peer:.1f} ms, so {peer / seconds:.2f}x")


def _ours(files: list[str], texts: list[str]) -> list[float]:
    from mutan_jax.features.extract import Extractor
    from mutan_jax.text.readers import EmbeddingReader
    from mutan_jax.text.tower import ROLE, PretrainedText

    extractor, reader = Extractor(NAME, ["grid", "pooled"]), EmbeddingReader(PretrainedText({ROLE: NAME}))
    seconds = []
    for work, items in (lambda files: list(extractor(files)), files), (reader.uncached, texts):
        work(items[: len(items) // 4])
        seconds.append(seconds_of(functools.partial(work, items)) / len(items))
    return seconds
