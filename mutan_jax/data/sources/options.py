"""What a user can say about a table."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from mutan_jax.errors import UserError, unknown
from mutan_jax.metrics import METRICS
from mutan_jax.storage.paths import PathLike

LABELS = ("text", "letter", "from0", "from1")

type ColumnNames = Mapping[str, str | int | Sequence[str | int]]
type Files = PathLike | Sequence[PathLike]


@dataclasses.dataclass(frozen=True)
class Options:
    """Each settles something that is otherwise found out, or refused. See docs/own-data.md."""

    columns: ColumnNames | None = None
    images: PathLike | None = None
    skip_missing: bool = False
    separator: str | None = None
    metric: str | None = None
    delimiter: str | None = None
    encoding: str | None = None
    train: Files = ()
    val: Files = ()
    test: Files = ()
    part: str | None = None
    labels: str | None = None
    any_folder: bool = False
    skip_blank: bool = False

    def __post_init__(self) -> None:
        if self.metric not in (None, *METRICS):
            raise unknown("metric", str(self.metric), METRICS)
        if self.labels not in (None, *LABELS):
            raise unknown("kind of labels", str(self.labels), LABELS)
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '\n\r" '):
            raise UserError(f"The delimiter must be one character, and no space or quote, not {self.delimiter!r}.")
        if self.images is not None and not Path(self.images).is_dir():
            raise UserError(f"The folder of photos {self.images} does not exist.")

    def named_files(self) -> list[tuple[Path, str]]:
        """Returns each file that is named outright, with its split."""
        named = []
        for split, given in {"train": self.train, "val": self.val, "test": self.test}.items():
            files = [given] if isinstance(given, str | os.PathLike) else given or ()
            named += [(Path(file), split) for file in files]
        return named
