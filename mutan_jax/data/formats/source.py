"""What every reader returns, and the ways in which all of them find files and make splits."""

import contextlib
import hashlib
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mutan_jax.errors import UserError
from mutan_jax.files import Zipped

logger = logging.getLogger(__name__)

HELD_OUT_SHARE = 0.1
_OWN_SPLIT_SIZE = 1000  # That of the published val and test splits of Flickr.


class Source(NamedTuple):
    splits: dict[str, list[Any]]  # Of `Question`s or of `Caption`s.
    photos: Path
    left_out: Mapping[str, list[str]] = {}  # Names of images, by the reason.
    coco_ids: Mapping[str, int] | None = {}  # Of photos that are COCO's under another name. None if unknown.
    validated: bool = True  # Whether it needs a `val` split.
    metric: str | None = None  # Where it depends on the data.

    @property
    def task(self) -> str:
        return "vqa" if hasattr(next(iter(self.splits.values()))[0], "question") else "retrieval"

    def arranged(self) -> Source:
        """Returns the splits as they are stored: with a `val`, and any questions sorted by id."""
        splits = with_validation(self.splits) if self.validated else self.splits
        return self._replace(splits={name: sorted(splits[name]) for name in splits} if self.task == "vqa" else splits)


def with_validation(splits: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """Where there is no `val` split, moves a tenth of the training images into one, with all their text."""
    if "val" in splits or "train" not in splits:
        return splits
    images = in_hash_order(record.image for record in splits["train"])
    if len(images) < 2:
        logger.warning("The training examples are all about one image, so there is no val split to train with.")
        return splits
    held_out = set(images[: max(1, round(HELD_OUT_SHARE * len(images)))])
    return splits | {
        "train": [record for record in splits["train"] if record.image not in held_out],
        "val": [record for record in splits["train"] if record.image in held_out],
    }


def own_splits(images: Sequence[str]) -> dict[str, list[str]]:
    if len(images) < 3:  # Too few for a test split.
        return {"train": list(images)}
    order, size = in_hash_order(images), max(1, min(_OWN_SPLIT_SIZE, len(images) // 8))
    return {"train": order[2 * size :], "val": order[size : 2 * size], "test": order[:size]}


def in_hash_order(names: Iterable[str]) -> list[str]:
    """Shuffles distinct names, in a way that depends on nothing but the names."""
    return sorted(set(names), key=lambda name: hashlib.sha256(name.encode()).digest())


def find_file(folder: Path, name: str) -> Path | None:
    """Looks one level down too, where unzipping tends to put a file."""
    return next((file for file in [folder / name, *sorted(folder.glob(f"*/{name}"))] if file.is_file()), None)


@contextlib.contextmanager
def layout_of(file: Path | Zipped, kind: str) -> Iterator[None]:
    """Turns a failure to find a field of a JSON file into a message."""
    try:
        yield
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        cause = f"the field {error} is missing" if isinstance(error, KeyError) else error
        raise UserError(f"{file} is not laid out as a {kind} file: {cause}.") from error
