"""From other people's files of features to a feature store."""

import hashlib
import itertools
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from mutan_jax.data.dataset import Dataset
from mutan_jax.data.names import match_names
from mutan_jax.errors import UserError, first_few, unknown
from mutan_jax.features.importers.layouts import SUFFIXES, Listing, Shape, list_arrays, list_bottom_up
from mutan_jax.features.importers.scan import CaptionIndex
from mutan_jax.features.store import FeatureStore, store_folder, to_float16
from mutan_jax.features.writer import StoreWriter
from mutan_jax.parallel.devices import slices
from mutan_jax.storage.paths import PathLike, file_stamp, local_data
from mutan_jax.storage.writing import sole_writer

logger = logging.getLogger(__name__)

_VALUES_AT_ONCE = 2**22
_MOST_VALUES = 2**26  # Of one image: 160 times the paper's grid.


class _Entry(NamedTuple):
    """Where an image's features are."""

    listing: Listing
    row: int


def import_features(
    data: PathLike,
    *files: PathLike,
    names: PathLike | None = None,
    origin: str | None = None,
    channels: str | None = None,
    pooled: bool = False,
    name: str = "",
) -> None:
    """Stores the features of a data set's images from files. After an interruption, the same call does the rest.

    Args:
        data: a folder written by `prepare`.
        files: HDF5, `.npy`, `.npz` or bottom-up TSV files, or folders of them, such as that of VSE++ or SCAN.
        names: a text file whose line i names the image of row i. By default, the `.txt` beside each file.
        origin: a name for the backbone and preprocessing. A run takes only features of the name that it was trained
            on. The default is a digest of the first features, so it is the same only for the same files.
        channels: whether they come `first` or `last`, where the shape leaves it open.
        pooled: keep only the mean of each image's regions.
        name: that of this set of features, where a data set has several.
    """
    if channels not in (None, "first", "last"):
        raise unknown("place of the channels", str(channels), ["first", "last"])
    dataset = Dataset(local_data(data))
    store = Path(store_folder(dataset, name))
    listings = _listings(dataset, [Path(file) for file in files], Path(names) if names else None, pooled)
    entries = _entries(dataset, listings)
    shape = _common_shape(entries, channels)
    shapes = {"pooled": shape[-1:]} if pooled or len(shape) == 1 else {"grid": shape, "pooled": shape[-1:]}
    label = origin or _digest(next(listing for listing in listings if listing.names))
    with sole_writer(store):
        writer = StoreWriter(store, list(entries), shapes, {"imported": label}, _stamp(listings, entries, channels))
        if writer.held:
            logger.info("%s already holds %d of %d images", store, writer.held, len(entries))
        rows = _stored_rows({name: entries[name] for name in writer.missing}, shapes, channels)
        with tqdm(desc="import", total=len(writer.missing), unit=" images", disable=None) as bar:
            while chunk := list(itertools.islice(rows, max(1, _VALUES_AT_ONCE // math.prod(shape)))):
                writer.append({kind: np.stack([row[kind] for row in chunk]) for kind in shapes})
                bar.update(len(chunk))
        writer.finish()
    if blank := _all_zeros(FeatureStore(store, "pooled")):
        logger.warning("Images whose features are all zeros (%s): %s", f"{len(blank):,}", ", ".join(blank))
    logger.info("Imported %s as %s: %s", store, label, shapes)


def _all_zeros(store: FeatureStore) -> list[str]:
    """Many scripts write zeros for a photo that they could not read."""
    parts = slices(np.arange(len(store.images)), max(1, _VALUES_AT_ONCE // store.shape[0]))
    return [store.images[row] for rows in parts for row in rows[~store.gather(rows).any(axis=1)]]


def _listings(dataset: Dataset, paths: Sequence[Path], names: Path | None, pooled: bool) -> list[Listing]:
    files = []
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist.")
        found = [file for file in (path.glob("[!.]*") if path.is_dir() else [path]) if _suffix(file) in SUFFIXES]
        if not found:
            raise UserError(f"{path} is no file of features, and holds none. They end in {', '.join(SUFFIXES)}.")
        files += [file for file in found if file.name.endswith("_ims.npy")] or found
    files = [file for file in files if not _is_mmf_info(file)]
    if not files or (names and len(files) > 1):
        raise UserError(f"Give {'one file of features with --names' if names else 'a file of features'}.")
    identify = CaptionIndex(dataset)
    listings = [
        list_bottom_up(file) if _suffix(file) == ".tsv" else list_arrays(file, names, pooled, identify)
        for file in tqdm(
            sorted(set(files), key=lambda file: (file.name, file)), "list", leave=False, delay=2, disable=None
        )
    ]
    identify.settle()
    return listings


def _is_mmf_info(file: Path) -> bool:
    """MMF keeps a pickle of each image's boxes beside its features."""
    return file.name.endswith("_info.npy") and file.with_name(file.name.removesuffix("_info.npy") + ".npy").exists()


def _suffix(file: Path) -> str:
    """The published bottom-up features come in parts, `.tsv.0` and so on."""
    return (Path(file.stem) if file.suffix[1:].isdigit() else file).suffix.lower()


def _entries(dataset: Dataset, listings: Sequence[Listing]) -> dict[str, _Entry]:
    """Returns the images in the order of the files, which are then read straight through."""
    offered = [_Entry(listing, row) for listing in listings for row, name in enumerate(listing.names) if name]
    names, where = [listing.names[row] for listing, row in offered], first_few([each.file for each in listings])
    found = match_names(dataset.images(), names, where, "Give each image one row, under its whole name.")
    if not found:
        raise UserError(
            f"No image of {dataset.folder}, such as {dataset.images()[0]}, is in {where}, which names "
            f"{first_few(names) or 'none'}. If its rows are images, give a list of their names with --names."
        )
    taken: dict[int, str] = {}
    for name, place in found.items():
        if taken.setdefault(place, name) != name:
            raise UserError(
                f"{offered[place].listing.file} holds {names[place]}, which may be {taken[place]} or {name}."
            )
    for split in dataset.counts:
        images = dataset.split(split)["image"].unique().to_pylist()
        missing = [name for name in images if name not in found]
        if len(missing) == len(images):
            logger.warning("No image of the %s split has features, so that split cannot be used.", split)
        elif missing:
            raise UserError(
                f"{where} has no features for {first_few(missing)}, of the {split} split of {dataset.folder}."
            )
    return {taken[place]: offered[place] for place in sorted(taken)}


def _channels_first(entry: _Entry, channels: str | None) -> tuple[Shape, bool]:
    """Returns the shape of an image's features, less any batch axis, and whether their channels come first."""
    listing, shape = entry.listing, entry.listing.shapes[entry.row]
    shape = shape[1:] if len(shape) > 2 and shape[0] == 1 else shape
    if not 1 <= len(shape) <= 3 or not 0 < math.prod(shape) <= _MOST_VALUES:
        raise UserError(
            f"{listing.file} holds features of shape {shape} for {listing.names[entry.row]}. They must be a vector, "
            f"regions or a grid, of up to {_MOST_VALUES:,} values."
        )
    if len(shape) == 1 or channels or listing.channels:
        return shape, (channels or listing.channels) == "first"
    if len(shape) == 3 and (shape[0] == shape[1]) != (shape[1] == shape[2]):  # A square grid.
        return shape, shape[1] == shape[2]
    if shape[-1] > max(shape[:-1]):
        return shape, False
    raise UserError(f"{listing.file} holds features of shape {shape}. Say --channels first or --channels last.")


def _common_shape(entries: Mapping[str, _Entry], channels: str | None) -> Shape:
    """Lists of regions may differ in length, and are stored as long as the longest."""
    examples: dict[Shape, str] = {}
    for name, entry in entries.items():
        shape, first = _channels_first(entry, channels)
        examples.setdefault((*shape[1:], shape[0]) if first else shape, f"{name} in {entry.listing.file}")
    largest = max(examples)
    for shape, example in examples.items():
        if shape != largest and not (len(shape) == len(largest) == 2 and shape[1] == largest[1]):
            raise UserError(
                f"The features of {example} have the shape {shape}, and those of {examples[largest]} {largest}."
            )
    return largest


def _stored_rows(
    entries: Mapping[str, _Entry], shapes: Mapping[str, Shape], channels: str | None
) -> Iterator[dict[str, np.ndarray]]:
    for file, group in itertools.groupby(entries.items(), lambda item: item[1].listing.file):
        names, own = zip(*group, strict=True)
        for name, entry, values in zip(names, own, own[0].listing.read([entry.row for entry in own]), strict=True):
            shape, first = _channels_first(entry, channels)
            values = np.moveaxis(values.reshape(shape), 0 if first else -1, -1)
            regions = values.reshape(-1, values.shape[-1])
            present = regions.any(axis=1).sum() if values.ndim == 2 else len(regions)  # Rows of zeros pad a list.
            with np.errstate(over="ignore", invalid="ignore"):
                row = {"pooled": regions.sum(axis=0, dtype=np.float64) / max(1, present)}
            if "grid" in shapes:
                row["grid"] = np.pad(
                    values, [(0, all_ - own) for all_, own in zip(shapes["grid"], values.shape, strict=True)]
                )
            yield {kind: to_float16(row[kind][None], [f"{name} in {file}"])[0] for kind in row}


def _stamp(listings: Sequence[Listing], entries: Mapping[str, _Entry], channels: str | None) -> str:
    files = [file_stamp(listing.file, listing.file.name) for listing in listings]
    return hashlib.sha256(ascii([files, [entry.row for entry in entries.values()], channels]).encode()).hexdigest()


def _digest(listing: Listing) -> str:
    (first,) = listing.read([0])
    return hashlib.sha256(first.astype(np.float32).tobytes()).hexdigest()[:12]
