"""COCO's captions, under the file names that cocodataset.org gives them."""

from pathlib import Path

from mutan_jax.data.records import CAPTIONS, Caption
from mutan_jax.data.sources.captions import assemble
from mutan_jax.data.sources.source import Format, Source, find_file, layout_of
from mutan_jax.errors import UserError
from mutan_jax.storage.reading import read_json

YEARS = ("2017", "2014")


def find_version(folder: Path) -> str:
    found = [year for year in YEARS if _files(folder, year)]
    if len(found) > 1:
        raise UserError(f"{folder} holds both COCO 2014 and 2017. Give the format as coco/2014 or coco/2017.")
    return found[0] if found else YEARS[0]


def read(folder: Path, year: str) -> Source:
    files = _files(folder, year)
    if not files:
        raise UserError(f"{folder} holds no file like annotations/captions_train{year}.json.")
    names: dict[int, str] = {}  # By id, so that an image in both files is one image.
    ids, records = {}, []
    for split, file in files.items():
        with layout_of(file, "COCO captions"):
            content = read_json(file)
            images = {int(image["id"]): f"{split}{year}/{image['file_name']}" for image in content["images"]}
            records += [
                (int(a["id"]), int(a["image_id"]), (a["caption"] or "").strip()) for a in content["annotations"]
            ]
        names, ids[split] = names | images, list(images)
    place = {image: index for index, image in enumerate(names)}
    records.sort(key=lambda record: place.get(record[1], len(place)))
    captions = [Caption(id_, names.get(image, f"image_id {image}"), text) for id_, image, text in records]
    return assemble(captions, {split: [names[image] for image in images] for split, images in ids.items()}, folder)


def _files(folder: Path, year: str) -> dict[str, Path]:
    return {split: file for split in ("train", "val") if (file := find_file(folder, f"captions_{split}{year}.json"))}


FORMAT = Format(
    "MscocoCaptions",  # The catalogue has taken the shorter names.
    "The captions of COCO (Lin et al., 2014), in its own splits.",
    "https://cocodataset.org",
    CAPTIONS,
    "recall",
    read,
    versions=YEARS,
    find_version=find_version,
)
