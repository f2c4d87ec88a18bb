"""Which files, sheets and keys of a source are its tables, and of which splits. All others are named."""

import collections
import itertools
import logging
import os
import string
from collections.abc import Iterable, Iterator
from pathlib import Path

from mutan_jax.data.dataset import MANIFEST
from mutan_jax.data.names import PHOTO_SUFFIXES
from mutan_jax.data.sources import delimited, json_rows, parquet, workbook
from mutan_jax.data.sources.columns import ColumnFinder
from mutan_jax.data.sources.conversations import one_per_question
from mutan_jax.data.sources.options import Options
from mutan_jax.data.sources.rows import Row, Table
from mutan_jax.data.split_names import doubtful_name, split_called, split_in
from mutan_jax.errors import UserError, first_few, unknown

logger = logging.getLogger(__name__)

LAYOUTS = {
    **dict.fromkeys([".csv", ".tsv"], delimited),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], json_rows),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods"], workbook),
    ".parquet": parquet,
}
_DEPTH = 2
_NAME_THEM = "Name the file of each split with --train, --val and --test."


def tables_of(source: Path, finder: ColumnFinder, options: Options) -> Iterator[Table]:
    """Opens each file only when its turn comes."""
    named = _named(source, options)
    found = _in_folder(source, named, options) if source.is_dir() else _alone(source, named)
    files = found | named
    if list(found.values()) == ["train"] and not named:  # It may be all that there is, so it is split as any table.
        files = dict.fromkeys(found, "")
    for file, split in files.items():
        parts = _parts(file, finder, options)
        for part, rows in parts.items():
            name = f"{file} ({part})" if len(parts) > 1 else str(file)
            of_part = split_in(part) if len(parts) > 1 else split_called(part)
            of_part = "" if of_part == "train" and len(parts) == len(files) == 1 else of_part
            yield Table(name, rows, split if file in named else of_part or split, file in named, file)


def _named(source: Path, options: Options) -> dict[Path, str]:
    named: dict[Path, str] = {}
    for given, split in options.named_files():
        path = source / given if (source / given).exists() else given
        files = [file for file in _visible(path) if _is_layout(file)] if path.is_dir() else [path]
        if not files or not path.exists():
            raise UserError(f"--{split} {given} does not exist, or holds no table.")
        for file in files:
            if _among(file, named):
                raise UserError(f"{file} is named twice by --train, --val and --test.")
            named[file] = split
    return named


def _alone(file: Path, named: dict[Path, str]) -> dict[Path, str]:
    if _among(file, named):
        return {}
    return {file: split_in(file.stem) or _split_of_metadata(file) or "train" * bool(named)}


def _in_folder(folder: Path, named: dict[Path, str], options: Options) -> dict[Path, str]:
    others = [file for file in _files_in(folder) if not _among(file, named)]
    splits = _splits_by_name(folder, others)
    tables = {file: splits[file] for file in _tables_among(others, options)}
    unnamed = [file for file in tables if not tables[file]]
    if named:
        if len(unnamed) == 1 and "train" not in tables.values():
            tables[unnamed[0]] = "train"
        tables = {file: split for file, split in tables.items() if split and split not in named.values()}
    elif not tables:
        found = first_few([file.relative_to(folder) for file in others]) or "no file but photos"
        raise UserError(f"{folder} holds {found}, and no table with the usual columns. Give the table's file.")
    elif unnamed and len(tables) > 1:
        listed = first_few([file.relative_to(folder) for file in unnamed])
        raise UserError(f"{folder} holds several tables, and nothing says the split of {listed}. {_NAME_THEM}")
    if doubtful := doubtful_name([str(file.relative_to(folder)) for file in tables]):
        raise UserError(f"{folder} holds a val split, so it is unclear which {doubtful} is. {_NAME_THEM}")
    if unread := [str(file.relative_to(folder)) for file in others if file not in tables]:
        unread.sort(key=lambda name: not split_in(name))
        logger.warning("Not read in %s: %s", folder, ", ".join([*unread[:7], first_few(unread[7:])]).rstrip(", "))
    return tables


def _files_in(folder: Path) -> list[Path]:
    """Returns those of the folder itself, and of folders named after splits. Of any others, if it has no tables."""
    below = [path for level in range(1, _DEPTH + 1) for path in sorted(folder.glob("[!._]*/" * level))]
    below = [path for path in below if not any((each / MANIFEST).exists() for each in {path, path.parent} - {folder})]
    own = _visible(folder)
    if any(_is_layout(file) and (file.suffix != ".json" or split_in(file.stem)) for file in own):
        below = [path for path in below if split_in(str(path.relative_to(folder)))]
    return own + [file for path in below for file in _visible(path)]


def _splits_by_name(folder: Path, files: list[Path]) -> dict[Path, str]:
    start = os.path.commonprefix([file.stem for file in files if _is_layout(file)])  # noqa: RUF071
    alike = start.rstrip(string.ascii_letters)  # Such as `train_test_split_`.

    def split_of(file: Path) -> str:
        names = file.stem.removeprefix(alike), file.stem, *file.relative_to(folder).parts[-2::-1]
        return next(filter(None, map(split_in, names)), _split_of_metadata(file))

    return {file: split_of(file) for file in files}


def _tables_among(files: list[Path], options: Options) -> Iterator[Path]:
    """A file that is plainly a table must be readable. Any other may be a list of classes, or notes."""
    in_folder = collections.Counter(file.parent for file in files if _is_layout(file))
    for file in files:
        if _is_layout(file):
            is_alone = in_folder.total() == 1 or (in_folder[file.parent] == 1 and split_called(file.parent.name))
            if is_alone or split_in(file.stem) or _split_of_metadata(file) or _is_table(file, options):
                yield file
        elif file.suffix == ".txt" and (split_in(file.stem) or file.stem == "captions") and _is_table(file, options):
            yield file


def _split_of_metadata(file: Path) -> str:
    """On the hub, a split is a folder of photos with a `metadata` file."""
    return split_called(file.resolve().parent.name) if file.stem == "metadata" else ""


def _parts(file: Path, finder: ColumnFinder, options: Options) -> dict[str, Iterable[Row]]:
    layout = LAYOUTS.get(file.suffix.lower(), delimited)
    parts = {name: one_per_question(rows) for name, rows in layout.read(file, finder, options).items()}
    if options.part is not None and "" not in parts:
        if options.part not in parts:
            raise unknown(f"sheet or key of {file}:", options.part, parts)
        return {options.part: parts[options.part]}
    if len(parts) < 2:
        return {**parts} or {"": []}
    firsts = {name: first for name, rows in parts.items() if (first := next(rows, None))}
    names = [name for name, first in firsts.items() if split_in(name) or finder.is_header(first.header)]
    if len(names) > 1 and (not all(map(split_in, names)) or doubtful_name(names)):
        raise UserError(f"{file} holds the tables {first_few(names)}. Say which to read, with --part NAME.")
    if not names:
        raise UserError(f"No part of {file} has the usual columns. Give one of {first_few(list(parts))} with --part.")
    if unread := [name for name in parts if name not in names]:
        logger.warning("Not read in %s: %s", file, ", ".join(unread))
    return {name: itertools.chain([firsts[name]], parts[name]) for name in names}


def _is_table(file: Path, options: Options) -> bool:
    finder = ColumnFinder(options.columns)
    try:
        firsts = (row for rows in _parts(file, finder, options).values() for row in itertools.islice(rows, 1))
        return any(finder.is_header(row.header) for row in firsts)
    except UserError:
        return False


def _is_layout(file: Path) -> bool:
    return file.suffix.lower() in LAYOUTS


def _visible(folder: Path) -> list[Path]:
    """Excel keeps a `~$NAME` beside a workbook that is open."""
    return sorted(
        file for file in folder.glob("[!.~]*") if file.suffix.lower() not in PHOTO_SUFFIXES and file.is_file()
    )


def _among(file: Path, files: Iterable[Path]) -> bool:
    return any(file.samefile(other) for other in files)
