"""Which split each row of a table is in: by the user's word, a column, its file's name or its photo's folder."""

import collections
import logging
from collections.abc import Sequence
from pathlib import PurePosixPath

from mutan_jax.data.sources.cells import text_of
from mutan_jax.data.sources.columns import Columns
from mutan_jax.data.sources.entries import Entry
from mutan_jax.data.sources.rows import Row, Table
from mutan_jax.data.split_names import doubtful_name, split_called, split_in
from mutan_jax.errors import UserError, first_few

logger = logging.getLogger(__name__)

_FLAGS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
_IGNORE = "To ignore the column: --column split="
_LONGEST_NAME = 24


class SplitFinder:
    """A column of splits may have any name, so it watches each that has no role."""

    def __init__(self) -> None:
        self._spellings: set[str] = set()
        self._conflict = ""
        self._unnamed: dict[str, dict[int, str]] = collections.defaultdict(dict)  # By column, and then by row.

    def split_of(self, row: Row, number: int, columns: Columns, table: Table) -> str:
        if table.is_named:
            return table.split
        if "split" not in columns:
            self._watch(row, number, columns)
            return table.split
        (place,) = columns["split"]
        text = text_of(row.cells[place])
        split = split_in(text) or _flagged(row.header[place], text) or ("" if text else table.split)
        if not split:
            raise UserError(f"the split is {text!r:.40}, not train, val or test. {_IGNORE}")
        if split == "train" and table.split not in ("", "train"):
            self._conflict = f"{row.place}: the split is {text!r:.40}, and the file's name says {table.split}."
        self._spellings.add(text)
        return split

    def settle(self, entries: Sequence[Entry], tables: Sequence[Table], may_infer: bool) -> str | None:
        """Returns the name of any column that only its values show to hold the splits."""
        if self._conflict and len(tables) > 1:  # The name of a lone file may be chance.
            raise UserError(f"{self._conflict} {_IGNORE}")
        if doubtful := doubtful_name(sorted(self._spellings)):
            raise UserError(f"Beside a val split, it is unclear which split {doubtful!r} is. Call it train or test.")
        unsplit = [entry for entry in entries if not entry.split]
        if 0 < len(unsplit) < len(entries):
            raise UserError(f"{unsplit[0].place}: it has no split, and other rows have one. {_IGNORE}")
        is_open = not self._spellings and len({entry.split for entry in entries}) == 1
        likely = {
            name: splits
            for name, splits in self._unnamed.items()
            if 2 * len(splits) > len(entries) and set(splits.values()) - {"train"}
        }
        if not (may_infer and is_open and likely):
            return None
        (name, splits), *others = likely.items()
        if others or len(splits) < len(entries):
            raise UserError(
                f"{entries[0].place}: {first_few(list(likely))} may hold the splits. "
                "Say so with --column split=NAME, or that none does with --column split="
            )
        for number, entry in enumerate(entries):
            entry.split = splits[number]
        return name

    def _watch(self, row: Row, number: int, columns: Columns) -> None:
        used = {place for places in columns.values() for place in places}
        for place, cell in enumerate(row.cells):
            if place not in used and isinstance(cell, str) and len(cell) < _LONGEST_NAME and split_called(cell):
                self._unnamed[row.header[place]][number] = split_called(cell)


def split_by_folders(entries: Sequence[Entry]) -> None:
    """Photos that all lie in folders such as `train` and `test` are split already."""
    by_image = {image: _split_of_folder(image) for image in {entry.image for entry in entries}}
    splits = set(by_image.values())
    if "train" in splits and len(splits) > 1 and all(splits):
        logger.info("The splits are those of the photos' folders. To draw them anew: --column split=")
        for entry in entries:
            entry.split = by_image[entry.image]
    elif splits - {"", "train"}:
        logger.warning("Photos lie in folders named after splits, but the table has no splits, so they are drawn anew")


def _split_of_folder(image: str) -> str:
    return next(filter(None, map(split_called, reversed(PurePosixPath(image).parts[:-1]))), "")


def _flagged(column: str, text: str) -> str:
    """Reads a column such as `is_test`."""
    split, flag = split_in(column), _FLAGS.get(text.lower())
    if not split or flag is None:
        return ""
    return split if flag else "test" if split == "train" else "train"
