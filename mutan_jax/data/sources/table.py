"""A table of your own: an image column, and either questions with answers or captions."""

import collections
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from mutan_jax.data.names import PHOTO_SUFFIXES, Name, as_number
from mutan_jax.data.records import Caption
from mutan_jax.data.sources.cells import Lists
from mutan_jax.data.sources.columns import ColumnFinder
from mutan_jax.data.sources.entries import Entry
from mutan_jax.data.sources.multiple_choice import settle_choices
from mutan_jax.data.sources.options import Options
from mutan_jax.data.sources.rows import Row, Table
from mutan_jax.data.sources.source import UNSPLIT, Source
from mutan_jax.data.sources.table_files import tables_of
from mutan_jax.data.sources.table_photos import Mention, TablePhotos
from mutan_jax.data.sources.table_questions import metric_of, question_of, unanswered
from mutan_jax.data.sources.table_splits import SplitFinder, split_by_folders
from mutan_jax.errors import UserError, first_few
from mutan_jax.text.tokenizer import has_words

logger = logging.getLogger(__name__)

_QUESTION_MARKS = ("?", "\uff1f", "\u061f")
_MOST_DIGITS = 18


def read(source: Path, keep_photos_in: Path, options: Options) -> Source:
    """`source` is a file, or a folder with one table or with tables that are named after their splits."""
    finder = ColumnFinder(options.columns)
    photos = TablePhotos(source if source.is_dir() else source.parent, keep_photos_in, options)
    return collect(tables_of(source, finder, options), finder, photos, options)


def collect(tables: Iterable[Table], finder: ColumnFinder, photos: TablePhotos, options: Options) -> Source:
    reader = _Reader(finder, photos, options)
    for table in tables:
        reader.add(table)
    entries = reader.finished()
    folder, missing = _find_photos(entries, reader.files, photos, options)
    left_out = {"images with text but no photo": sorted({entry.image or _row(entry) for entry in missing})}
    entries = _without(missing, entries, "has its photo")
    if not entries[0].split and "split" not in finder.chosen:
        split_by_folders(entries)

    blank = _wordless(entries, "question" if reader.asks else "caption", options.skip_blank)
    entries = _without(blank, entries, "has words")
    splits, metric = collections.defaultdict[str, list[Any]](list), None
    if reader.asks:
        settle_choices(entries, options.labels, finder)
        if not (entries[0].split or reader.unused or any(entry.answers for entry in entries)):
            logger.warning("The questions have no answers, so they are a test split")
            for entry in entries:
                entry.split = "test"
        blank += unanswered(entries, options.skip_blank)
        entries = _without(blank, entries, "has an answer")
        metric = options.metric or metric_of(entries)
    for entry in entries:
        splits[entry.split] += [question_of(entry)] if reader.asks else _captions_of(entry)
    left_out["rows without words or an answer"] = list(map(_row, blank))
    named = {reason: names for reason, names in left_out.items() if names}
    return Source(dict(splits), folder, named, metric=metric, groups=_namesakes(splits.get(UNSPLIT, [])))


class _Reader:
    """Turns rows into entries, and then settles what only all of them can show."""

    def __init__(self, finder: ColumnFinder, photos: TablePhotos, options: Options) -> None:
        self._finder, self._photos = finder, photos
        self._skips_missing = options.skip_missing
        self._lists, self._splits = Lists(options.separator), SplitFinder()
        self._entries: list[Entry] = []
        self._tables: list[Table] = []
        self.files: list[Path | None] = []  # Of each entry.
        self.asks = False
        self.unused: list[str] = []

    def add(self, table: Table) -> None:
        before = len(self._entries)
        for row in tqdm(table.rows, "read", unit=" rows", leave=False, delay=1, disable=None):
            if (self._entries or self._skips_missing) and not self._finder.places("image", row.header):
                row = self._with_blank_image(row)
            columns = self._finder.columns(row.header, row.place)
            try:
                if self._entries and ("question" in columns) != self.asks:
                    raise UserError(f"its columns are not those of {self._entries[0].place}. See --column.")
                entry = Entry.of(row, columns, self._lists, self._photos)
                entry.split = self._splits.split_of(row, len(self._entries), columns, table)
            except (UserError, UnicodeError) as error:
                raise UserError(f"{row.place}: {error}") from None
            self.asks = "question" in columns
            self._entries.append(entry)
            self.files.append(table.file)
        if len(self._entries) == before:
            raise UserError(f"{table.name} holds no questions or captions.")
        counts = collections.Counter(entry.split for entry in self._entries[before:])
        listed = ", ".join(f"{count:,} {split or 'rows'}" for split, count in counts.items())
        logger.info("Read %s: %s", table.name, listed)
        self._tables.append(table._replace(rows=()))

    def finished(self) -> list[Entry]:
        entries, chosen = self._entries, self._finder.chosen
        inferred = self._splits.settle(entries, self._tables, "split" not in chosen)
        for entry in entries:
            entry.texts, entry.answers = self._lists.settled(entry.texts), self._lists.settled(entry.answers)
        self._say_columns(inferred)
        if listlike := self._lists.listlike:
            logger.warning("JSON has lists of its own, so a string such as %s is one text", f"{listlike!r:.60}")
        self._require_fitting_text()
        _number(entries, self.asks)
        return entries

    def _require_fitting_text(self) -> None:
        def most_end_in(ends: tuple[str, ...]) -> bool:
            count = sum(entry.texts[0].lower().endswith(ends) for entry in self._entries if entry.texts)
            return 2 * count > len(self._entries)

        place = self._entries[0].place
        if self._finder.has_positions and most_end_in(PHOTO_SUFFIXES):
            raise UserError(f"{place}: the column of text holds names of photos. See --column, which counts from 1.")
        if not self.asks and self._finder.guessed_captions() and most_end_in(_QUESTION_MARKS):
            raise UserError(
                f"{place}: most captions end as questions do. Say which they are, with "
                "--column question=NAME or --column caption=NAME."
            )

    def _with_blank_image(self, row: Row) -> Row:
        """An object of JSON leaves out the key, as do LLaVA's conversations that have no photo."""
        name = (self._finder.chosen.get("image") or ["image"])[0]
        return row._replace(header=(*row.header, name), cells=[*row.cells, None]) if row.is_json else row

    def _say_columns(self, split_column: str | None) -> None:
        roles = self._finder.names_by_role() | ({"split": [split_column]} if split_column else {})
        logger.info("Columns: %s", "; ".join(f"{role} = {first_few(names)}" for role, names in roles.items()))
        used = {name for names in roles.values() for name in names}
        self.unused = list(dict.fromkeys(name for header in self._finder.found for name in header if name not in used))
        if named := [name for name in self.unused if name]:
            logger.warning("Columns not used: %s", ", ".join(f"{name!r:.40}" for name in named[:100]))


def _number(entries: Sequence[Entry], asks: bool) -> None:
    """Unless every row has a whole number for an id, the rows are numbered from 0."""
    numbers = [as_number(entry.id) or "" for entry in entries]
    firsts: dict[tuple[str, ...], Entry] = {}
    for entry, digits in zip(entries, numbers, strict=True):
        key = entry.split, "" if asks else entry.image, digits or entry.id
        if entry.id and (first := firsts.setdefault(key, entry)) is not entry:
            earlier = first.place.rpartition(", ")[2]
            raise UserError(f"{entry.place}: the id {entry.id} is also that of {earlier}. To number anew: --column id=")
    are_numbers = all(0 < len(digits) <= _MOST_DIGITS for digits in numbers)
    if firsts and not are_numbers:
        logger.warning("Not every id is a whole number, so the rows are numbered from 0 in their place")
    for row, (entry, digits) in enumerate(zip(entries, numbers, strict=True)):
        entry.number = int(digits) if are_numbers else row


def _find_photos(
    entries: Sequence[Entry], files: Sequence[Path | None], photos: TablePhotos, options: Options
) -> tuple[Path, list[Entry]]:
    """Gives each entry its photo's path. Returns the photos' folder, and the entries that have none."""
    mentions = [Mention(entry.image, file, entry.split) for entry, file in zip(entries, files, strict=True)]
    places: dict[Mention, str] = {}
    for mention, entry in zip(mentions, entries, strict=True):
        if not (mention.name or options.skip_missing):
            raise UserError(f"{entry.place}: it names no image. Leave out such rows with --skip-missing.")
        places.setdefault(mention, entry.place)
    folder, paths = photos.find({mention: place for mention, place in places.items() if mention.name})
    for mention, entry in zip(mentions, entries, strict=True):
        entry.image = paths.get(mention, entry.image)
    return folder, [entry for mention, entry in zip(mentions, entries, strict=True) if mention not in paths]


def _wordless(entries: Sequence[Entry], text: str, skip_blank: bool) -> list[Entry]:
    """Of a row with several captions, only those without words go."""
    wordless = []
    for entry in entries:
        worded = tuple(filter(has_words, entry.texts))
        if not (skip_blank or (worded and worded == entry.texts)):
            raise UserError(f"{entry.place}: the {text} has no words. Leave out such rows with --skip-blank.")
        if worded != entry.texts and worded:
            logger.warning("%s: left out a caption without words", entry.place)
        entry.texts = worded
        wordless += [] if worded else [entry]
    return wordless


def _without(dropped: Sequence[Entry], entries: list[Entry], lack: str) -> list[Entry]:
    gone = set(map(id, dropped))
    kept = [entry for entry in entries if id(entry) not in gone]
    splits = {entry.split for entry in kept}
    if lost := next((entry for entry in entries if entry.split not in splits), None):
        split = f"the {lost.split} split of " * bool(lost.split)
        raise UserError(f"No row of {split}{lost.place.rpartition(', ')[0]} {lack}.")
    return kept


def _captions_of(entry: Entry) -> list[Caption]:
    return [Caption(entry.number, entry.image, text) for text in entry.texts]


def _row(entry: Entry) -> str:
    return entry.place.rpartition("/")[2]


def _namesakes(records: list[Any]) -> dict[str, str]:
    """Names that might be one photo's stay together, in case the photos are not at hand to tell."""
    images = {image: Name.of(image) for image in {record.image for record in records}}
    bare = {name.key for name in images.values() if not name.folders}
    return {text: "/".join([*(() if name.key in bare else name.folders), name.key]) for text, name in images.items()}
