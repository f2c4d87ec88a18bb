"""Generated scenes with captions, in Flickr's layout: a data set for retrieval that needs no download."""

import itertools
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from mutan_jax.storage.writing import write_atomically, writing

SIZE = 96
_COUNTS = ("one", "two", "three")
_COLORS = ("red", "green", "blue", "yellow", "purple", "orange")
_SHAPES = {"circle": 48, "square": 4, "triangle": 3}  # The number of corners.
_GROUNDS = ("black", "white", "grey", "pink")
_WORDINGS = ("{things} on {ground}", "a {ground} picture of {things}", "{things} against a {ground} background")
_TRAINING_COPIES = 6


def write_scenes(folder: Path) -> Path:
    """Draws each of 216 scenes several times for training, and once anew for `val` and for `test`."""
    random = np.random.default_rng(0)
    scenes = list(itertools.product(_COUNTS, _COLORS, _SHAPES, _GROUNDS))
    lines = []
    with writing(folder):
        (folder / "images").mkdir(parents=True, exist_ok=True)
        for split, copies in {"train": _TRAINING_COPIES, "val": 1, "test": 1}.items():
            names = []
            for index, (count, color, shape, ground) in enumerate(scenes * copies):
                name = f"{split}_{index}_{count}_{color}_{shape}_on_{ground}.png"
                names.append(name)
                _draw(_COUNTS.index(count) + 1, color, _SHAPES[shape], ground, random).save(folder / "images" / name)
                things = f"{count} {color} {shape}{'' if count == 'one' else 's'}"
                lines += [
                    f"{name}#{n}\t{text.format(things=things, ground=ground)}" for n, text in enumerate(_WORDINGS)
                ]
            write_atomically(folder / f"{split}.txt", "\n".join(names).encode())
    write_atomically(folder / "captions.txt", "\n".join(lines).encode())
    return folder


def _draw(count: int, color: str, corners: int, ground: str, random: np.random.Generator) -> Image.Image:
    """Each shape has a quarter of the picture to itself, so that none hides another."""
    image = Image.new("RGB", (SIZE, SIZE), ground)
    for quarter in random.choice(4, count, replace=False):
        x, y = (np.array(divmod(quarter, 2)) + 0.5) * SIZE / 2 + random.uniform(-4, 4, 2)
        ImageDraw.Draw(image).regular_polygon((x, y, random.uniform(16, 20)), corners, fill=color)
    return image
