"""Karpathy's `dataset_coco.json`, `dataset_flickr8k.json` and `dataset_flickr30k.json`."""

import collections
from pathlib import Path, PurePosixPath

from mutan_jax.data.records import CAPTIONS, Caption
from mutan_jax.data.sources.captions import assemble
from mutan_jax.data.sources.source import Format, Source, layout_of
from mutan_jax.errors import UserError, first_few
from mutan_jax.storage.reading import read_json

# `restval` is the part of COCO's val2014 that is in neither of Karpathy's val and test. It is trained on.
_SPLITS = {"train": "train", "restval": "train", "val": "val", "test": "test"}


def read(source: Path) -> Source:
    file = source if source.is_file() else _only_file(source)
    captions, lists = [], collections.defaultdict(list)
    with layout_of(file, "Karpathy"):
        for image in read_json(file)["images"]:
            name = str(PurePosixPath(image.get("filepath", ""), image["filename"]))
            if image["split"] not in _SPLITS:
                raise UserError(f"{file} puts {name} in the split {image['split']!r}, not in {', '.join(_SPLITS)}.")
            lists[_SPLITS[image["split"]]].append(name)
            for index, sentence in enumerate(image["sentences"]):
                captions.append(Caption(int(sentence.get("sentid", index)), name, (sentence["raw"] or "").strip()))
    return assemble(captions, lists, file.parent)


def _only_file(folder: Path) -> Path:
    files = sorted(folder.glob("dataset*.json"))
    if len(files) != 1:
        found = first_few([file.name for file in files]) or "no dataset_*.json"
        raise UserError(f"{folder} holds {found}. Give the one file to read.")
    return files[0]


FORMAT = Format(
    "Karpathy",
    "COCO, Flickr8k or Flickr30k in the splits of Karpathy and Fei-Fei (2015).",
    "https://cs.stanford.edu/people/karpathy/deepimagesent",
    CAPTIONS,
    "recall",
    read,
    takes_a_file=True,
)
