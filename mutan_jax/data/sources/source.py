"""What every reader returns, and the ways in which all of them find files."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from mutan_jax.data.records import KINDS, MULTIPLE_CHOICE, QUESTIONS, RecordKind
from mutan_jax.errors import UserError
from mutan_jax.storage.paths import Zipped

type Splits = dict[str, list[Any]]  # Of `Question`s or of `Caption`s.

UNSPLIT = ""  # The one "split" of a source that gives none.


class Source(NamedTuple):
    splits: Splits
    photos: Path
    left_out: Mapping[str, list[str]] = {}  # Names of images, by the reason.
    coco_ids: Mapping[str, int] | None = {}  # Of photos that are COCO's under another name. None if unknown.
    validated: bool = True  # Whether it needs a `val` split.
    metric: str | None = None  # Where it depends on the data.
    groups: Mapping[str, str] = {}  # Images that may be one photo, by their names. They stay in one split.
    disjoint: bool = False  # Whether a photo is taken out of all given splits but the last.

    @property
    def kind(self) -> RecordKind:
        first_split = next(iter(self.splits.values()))
        return KINDS[type(first_split[0])]

    @property
    def stored_kind(self) -> RecordKind:
        records = (record for split in self.splits.values() for record in split)
        return MULTIPLE_CHOICE if self.kind is QUESTIONS and any(record.choices for record in records) else self.kind


class Format(NamedTuple):
    """A published layout of files, which `prepare` reads and TFDS knows."""

    builder: str  # The name of its class in TFDS.
    description: str
    homepage: str
    kind: RecordKind
    metric: str
    read: Callable[..., Source]  # Takes the folder as downloaded, and then any version.
    versions: tuple[str, ...] = ()
    find_version: Callable[[Path], str] | None = None
    takes_a_file: bool = False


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
