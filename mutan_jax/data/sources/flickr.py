"""Flickr8k and Flickr30k: the authors' token files or Kaggle's tables, with any split lists beside them."""

import collections
import logging
import re
from collections.abc import Iterator
from pathlib import Path

from mutan_jax.data.records import CAPTIONS, Caption
from mutan_jax.data.sources.captions import assemble
from mutan_jax.data.sources.columns import ColumnFinder
from mutan_jax.data.sources.delimited import delimited_rows
from mutan_jax.data.sources.source import Format, Source, find_file
from mutan_jax.errors import UserError
from mutan_jax.storage.reading import numbered_lines, read_lines, read_text

logger = logging.getLogger(__name__)

_CAPTION_FILES = ("Flickr8k.token.txt", "results_20130124.token", "captions.txt", "results.csv")
_LISTS = {
    "train": ("Flickr_8k.trainImages.txt", "train.txt"),
    "val": ("Flickr_8k.devImages.txt", "val.txt", "valid.txt", "validation.txt", "dev.txt"),
    "test": ("Flickr_8k.testImages.txt", "test.txt"),
}
_TOKEN_LINE = re.compile(r"(?P<image>[^\t#]+)#(?P<number>\d{1,9})(?:\s+(?P<text>.*))?")


def read(source: Path) -> Source:
    folder = source if source.is_dir() else source.parent
    file = _first_of(folder, _CAPTION_FILES) if source.is_dir() else source
    if file is None:
        raise UserError(
            f"{folder} holds none of {', '.join(_CAPTION_FILES)}. If yours has another name, give the file."
        )
    files = {split: found for split, names in _LISTS.items() if (found := _first_of(folder, names))}
    lists = {split: [_photo(line) for _, line in read_lines(found)] for split, found in files.items()}
    result = assemble(read_captions(file), lists, folder)
    if not lists:
        logger.warning(
            "%s has no split lists, so the splits are our own: scores will differ from published ones", folder
        )
    return result


def read_captions(file: Path) -> list[Caption]:
    text = read_text(file)
    lines = numbered_lines(text)
    are_tokens = lines and _TOKEN_LINE.fullmatch(lines[0][1])
    captions = list(_tokens(file, lines) if are_tokens else _table(file, text))
    if not captions:
        raise UserError(f"{file} holds no captions.")
    return captions


def _tokens(file: Path, lines: list[tuple[int, str]]) -> Iterator[Caption]:
    for number, line in lines:
        match = _TOKEN_LINE.fullmatch(line)
        if not match:
            raise UserError(f"{file}, line {number}: expected NAME.jpg#0, a tab and a caption, not {line!r:.80}.")
        yield Caption(int(match["number"]), _photo(match["image"]), match["text"] or "")


def _table(file: Path, text: str) -> Iterator[Caption]:
    """Numbers each image's captions from 0, as the token files do."""
    finder, counts = ColumnFinder({"question": ""}), collections.Counter[str]()
    for place, header, cells, _ in delimited_rows(file, text, finder):
        if not finder.is_header(header):
            raise UserError(f"{file}: expected a header with image and caption, or NAME.jpg#0, not {header!r:.80}.")
        columns = finder.columns(header, place)
        if "split" in columns and not counts:
            logger.warning("%s has a column of splits, which only `mutan prepare table` reads", file)
        image = _photo(cells[columns["image"][0]])
        for column in columns["caption"]:
            yield Caption(counts[image], image, cells[column])
            counts[image] += 1


def _photo(name: str) -> str:
    """Flickr30k's lists give bare ids."""
    name = name.strip()
    return name if "." in name else f"{name}.jpg"


def _first_of(folder: Path, names: tuple[str, ...]) -> Path | None:
    return next((file for name in names if (file := find_file(folder, name))), None)


FORMAT = Format(
    "Flickr",
    "Flickr8k (Hodosh, Young and Hockenmaier, 2013) and Flickr30k (Young et al., 2014).",
    "https://shannon.cs.illinois.edu/DenotationGraph",
    CAPTIONS,
    "recall",
    read,
    takes_a_file=True,
)
