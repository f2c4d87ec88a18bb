"""Karpathy's `dataset_coco.json`, `dataset_flickr8k.json` and `dataset_flickr30k.json`."""

import collections
from pathlib import Path, PurePosixPath

from mutan_jax.data.records import CAPTIONS, Caption
from mutan_jax.data.sources.captions import assemble
from mutan_jax.data.sources.source import Format, Source, layout_of
from mutan_jax.data.split_names import split_in
from mutan_jax.errors import UserError, first_few
from mutan_jax.storage.reading import read_json


def read(source: Path) -> Source:
    file = source if source.is_file() else _only_file(source)
    captions, lists = [], collections.defaultdict(list)
    with layout_of(file, "Karpathy"):
        for image in read_json(file)["images"]:
            name = str(PurePosixPath(image.get("filepath", ""), image["filename"]))
            if not (split := split_in(image["split"])):
                raise UserError(f"{file} puts {name} in the split {image['split']!r}, not in train, val or test.")
            lists[split].append(name)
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
