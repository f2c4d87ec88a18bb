"""A data set of the TFDS catalogue, read as a table whose photos are in its records."""

import contextlib
import http.client
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import urllib3
from flax import traverse_util

from mutan_jax.data.sources import table
from mutan_jax.data.sources.columns import ColumnFinder
from mutan_jax.data.sources.options import Options
from mutan_jax.data.sources.rows import Row, Table
from mutan_jax.data.sources.source import Source
from mutan_jax.data.sources.table_photos import TablePhotos
from mutan_jax.data.split_names import split_in
from mutan_jax.data.tensorflow import tf, tfds
from mutan_jax.errors import UserError, first_few

logger = logging.getLogger(__name__)

_DROPPED = (http.client.HTTPException, urllib3.exceptions.HTTPError)
_FILE_NAMES = ("image/filename", "file_name", "filename")
_ALIASES = {"captions/text": "caption", "captions/id": "caption_id"}  # Other features go by their last name.


def read(source: Path, keep_photos_in: Path, options: Options) -> Source:
    """`source` is a name in the catalogue, which TFDS downloads unless it has, or the folder of a built data set."""
    if options.named_files():
        raise UserError("--train, --val and --test are for the format table. A data set of TFDS has its own splits.")
    try:
        builder = _builder(source)
        splits = [split for split in builder.info.splits if split_in(split)]
        if not splits:
            raise UserError(
                f"{source} has the splits {first_few(list(builder.info.splits))}, and no train, val or test."
            )
        if unread := [split for split in builder.info.splits if split not in splits]:
            logger.warning("Not read in %s: the splits %s", source, ", ".join(unread))
        finder = ColumnFinder(options.columns)
        tables = [Table(f"{source}'s {name} split", _rows(builder, name, finder), split_in(name)) for name in splits]
        return table.collect(tables, finder, TablePhotos(Path(builder.data_dir), keep_photos_in, options), options)
    except (tf.errors.OpError, tfds.download.DownloadError, OSError, *_DROPPED) as error:
        raise UserError(f"TFDS cannot read or download {source}: {str(error).strip().splitlines()[0]}") from error


def _builder(source: Path) -> tfds.core.DatasetBuilder:
    built = [file.parent for depth in range(3) for file in source.glob("*/" * depth + "dataset_info.json")]
    if len(built) > 1:
        raise UserError(f"{source} holds several data sets. Give one of {first_few(sorted(built))}.")
    if built:
        return tfds.builder_from_directory(built[0])
    try:
        builder = tfds.builder(source.as_posix(), data_dir=os.environ.get("TFDS_DATA_DIR"))
    except ValueError as error:
        raise UserError(
            f"{source} is neither a name in the TFDS catalogue nor a folder with dataset_info.json."
        ) from error
    with contextlib.redirect_stdout(sys.stderr):
        builder.download_and_prepare()
    return builder


def _rows(builder: tfds.core.DatasetBuilder, split: str, finder: ColumnFinder) -> Iterator[Row]:
    """Yields a row for each question or caption of each record. A photo keeps its bytes, and is never decoded."""
    features = builder.info.features
    encoded = [name for name in features if isinstance(features[name], tfds.features.Image)]
    labels = {name: features[name] for name in features if isinstance(features[name], tfds.features.ClassLabel)}
    records = builder.as_dataset(split, decoders={name: tfds.decode.SkipDecoding() for name in encoded})
    for number, record in enumerate(tfds.as_numpy(records), start=1):
        place, cells = f"{builder.name}'s {split} split, record {number}", traverse_util.flatten_dict(record, sep="/")
        name = next((cells.pop(key).decode() for key in _FILE_NAMES if key in cells and encoded), None)
        cells |= {key: {"bytes": cells[key], "path": name} for key in encoded}
        cells |= {key: label.int2str(cells[key]) if cells[key] >= 0 else "" for key, label in labels.items()}
        header = tuple(_ALIASES.get(key, key.rpartition("/")[2]) for key in cells)
        values = [value.tolist() if isinstance(value, np.ndarray | np.generic) else value for value in cells.values()]
        columns = finder.columns(header, place)
        text = columns.get("question", columns.get("caption", []))[0]
        yield from (Row(place, header, row) for row in _one_per_text(list(cells), values, text))


def _one_per_text(keys: list[str], values: list[Any], text: int) -> Iterator[list[Any]]:
    """The lists of the text's own sequence run in step with it."""
    if not isinstance(values[text], list):
        yield values
        return
    sequence, count = keys[text].rpartition("/")[0], len(values[text])
    in_step = [
        key.rpartition("/")[0] == sequence and isinstance(value, list) and len(value) == count
        for key, value in zip(keys, values, strict=True)
    ]
    for index in range(count):
        yield [value[index] if runs else value for value, runs in zip(values, in_step, strict=True)]
