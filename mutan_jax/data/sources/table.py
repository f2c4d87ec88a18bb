"""A table of your own: an image column, and either questions with answers or captions."""

import collections
import dataclasses
import logging
import os
import re
import string
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tqdm import tqdm

from mutan_jax.data.names import Name, as_number
from mutan_jax.data.records import QUESTIONS, Caption, Question
from mutan_jax.data.sources.cells import text_of, texts_of
from mutan_jax.data.sources.columns import Choices, ColumnFinder, Columns
from mutan_jax.data.sources.rows import SUFFIXES, Row, read_rows
from mutan_jax.data.sources.source import UNSPLIT, Source
from mutan_jax.data.sources.table_photos import TablePhotos
from mutan_jax.errors import UserError, first_few, unknown
from mutan_jax.metrics import METRICS
from mutan_jax.storage.paths import PathLike
from mutan_jax.text.tokenizer import tokenize
from mutan_jax.text.vocabulary import commonest

logger = logging.getLogger(__name__)

SPLIT_NAMES = {
    **dict.fromkeys(["train", "training", "restval"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test-dev", "test_dev", "testdev"], "test-dev"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_SPLIT_IN_NAME = re.compile(rf"(?<![a-z])({'|'.join(SPLIT_NAMES)})(?![a-z])")
_PEOPLE_OF_VQA = 10


@dataclasses.dataclass(frozen=True)
class Options:
    """Each settles something that is otherwise found out. See docs/own-data.md."""

    columns: Choices | None = None
    images: PathLike | None = None
    skip_missing: bool = False
    separator: str | None = None
    metric: str | None = None
    delimiter: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        if self.metric not in (None, *METRICS):
            raise unknown("metric", str(self.metric), METRICS)
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '\n\r" '):
            raise UserError(f"The delimiter must be one character, and no space or quote, not {self.delimiter!r}.")
        if self.images is not None and not Path(self.images).is_dir():
            raise UserError(f"The folder of photos {self.images} does not exist.")


def read(source: Path, keep_photos_in: Path, options: Options) -> Source:
    """`source` is a file, or a folder with one table or with tables that are named after their splits."""
    finder = ColumnFinder(options.columns)
    parts = [
        (file, split, read_rows(file, finder.layout, options.encoding, options.delimiter))
        for file, split in _files(source).items()
    ]
    folder = Path(options.images or (source if source.is_dir() else source.parent))
    return collect(parts, finder, TablePhotos(folder, keep_photos_in), options)


def collect(
    parts: Iterable[tuple[object, str, Iterable[Row]]], finder: ColumnFinder, photos: TablePhotos, options: Options
) -> Source:
    """Each part is a name for messages, the split of its rows (empty if they say it, or nobody does) and the rows."""
    collector, names = _Collector(photos, options.separator), []
    for name, split, rows in parts:
        before = collector.count
        names.append(name)
        for row in tqdm(rows, "read", unit=" rows", leave=False, delay=1, disable=None):
            columns = finder.columns(row.header, row.place)
            try:
                collector.add(row, columns, split)
            except (UserError, UnicodeError) as error:
                raise UserError(f"{row.place}: {error}") from None
        if collector.count == before:
            raise UserError(f"{name} holds no questions or captions.")
    folder, paths = photos.find(options.skip_missing)
    splits, missing = {}, set()
    for split, records in collector.finished().items():
        splits[split] = [record._replace(image=paths[record.image]) for record in records if record.image in paths]
        missing |= {record.image for record in records if record.image not in paths}
        if not splits[split]:
            raise UserError(f"No row of the {split} split of {first_few(names)} has its photo.")
    left_out = {"images with text but no photo": sorted(missing)} if missing else {}
    source = Source(splits, folder, left_out, groups=_namesakes(splits.get(UNSPLIT, [])))
    return source._replace(metric=options.metric or _metric(splits)) if source.kind is QUESTIONS else source


class _Collector:
    """Turns rows into records, by split. Its errors leave it to the caller to name the row."""

    def __init__(self, photos: TablePhotos, separator: str | None) -> None:
        self._photos, self._separator, self.count = photos, separator, 0
        self._splits: dict[str, list[Any]] = collections.defaultdict(list)
        self._first: tuple[Row, bool, bool] | None = None
        self._ids: dict[tuple[str, ...], str] = {}
        self._row_numbers: dict[str, list[int]] = collections.defaultdict(list)
        self._ids_are_numbers = True

    def add(self, row: Row, columns: Columns, split: str) -> None:
        def one(role: str) -> str:
            return text_of(row.cells[columns[role][0]]) if role in columns else ""

        def several(role: str) -> tuple[str, ...]:
            places = columns.get(role, ())
            return tuple(text for n in places for text in texts_of(row.cells[n], row.header[n], self._separator))

        if "split" in columns and not (split := SPLIT_NAMES.get(one("split").lower(), "")):
            raise UserError(f"the split is {one('split')!r:.40}, not train, val or test. To ignore it: --column split=")
        asks = "question" in columns
        self._first = self._first or (row, asks, bool(split))
        if (asks, bool(split)) != self._first[1:]:
            raise UserError(f"its columns are not those of {self._first[0].place}.")
        image, records = self._photos.add(row.cells[columns["image"][0]], row.place), self._splits[split]
        number = self._number(one("id"), (split,) if asks else (split, image), row.place)
        texts = (one("question"),) if asks else several("caption")
        if not texts or not all(map(tokenize, texts)):
            raise UserError(f"the {'question' if asks else 'caption'} has no words.")
        if asks:
            answers = several("answer")
            if not answers and (not split.startswith("test") or (records and records[0].answers)):
                advice = "" if "answer" in columns else " Say which column holds it, with --column answer=NAME."
                raise UserError(f"the question has no answer. Only a whole test split may lack them.{advice}")
            if answers and records and not records[0].answers:
                raise UserError(f"this question has an answer, and the first of the {split} split has none.")
            answer = one("commonest") or (commonest(answers)[0] if len(answers) > 1 else "".join(answers))
            records.append(Question(number, image, texts[0], answer, answers, one("question_type"), one("answer_type")))
        else:
            records += [Caption(number, image, text) for text in texts]
        self._row_numbers[split] += [self.count] * len(texts)
        self.count += 1

    def finished(self) -> dict[str, list[Any]]:
        """Unless every row has a whole number for an id, the rows are numbered from 0."""
        if not self._ids_are_numbers:
            if self._ids:
                logger.warning("Not every id is a whole number, so the rows are numbered from 0 in their place")
            for split, records in self._splits.items():
                numbered = zip(self._row_numbers[split], records, strict=True)
                records[:] = [type(record)(number, *record[1:]) for number, record in numbered]
        return self._splits

    def _number(self, text: str, scope: tuple[str, ...], place: str) -> int:
        digits = as_number(text)
        if text and (first := self._ids.setdefault((*scope, digits or text), place)) != place:
            raise UserError(f"the id {text} is also that of {first.rpartition(', ')[2]}.")
        self._ids_are_numbers &= digits is not None and len(digits) < 19
        return int(digits) if digits and self._ids_are_numbers else 0


def _files(source: Path) -> dict[Path, str]:
    if source.is_file():
        return {source: ""}
    visible = sorted(source.glob("[!.~]*"))
    files = [
        file
        for file in visible
        if file.suffix.lower() in SUFFIXES or (file.suffix == ".json" and _splits_in(file.stem))
    ]
    if len(files) == 1:
        return {files[0]: ""}
    start = os.path.commonprefix([file.stem for file in files])  # noqa: RUF071
    alike = len(start.rstrip(string.ascii_letters))  # Such as `train_test_split_`.
    named = {file: _splits_in(file.stem[alike:]) or _splits_in(file.stem) for file in files}
    if not files or any(len(splits) != 1 for splits in named.values()):
        found = first_few([file.name for file in files]) or "no CSV, TSV, JSON Lines or Parquet file"
        raise UserError(f"{source} holds {found}. Give one file, or a folder of tables named train, val and test.")
    return {file: splits.pop() for file, splits in named.items()}


def _splits_in(name: str) -> set[str]:
    return {SPLIT_NAMES[word] for word in _SPLIT_IN_NAME.findall(name.lower())}


def _namesakes(records: list[Any]) -> dict[str, str]:
    """Names that might be one photo's stay together, in case the photos are not at hand to tell."""
    images = {record.image: Name.of(record.image) for record in records}
    bare = {name.key for name in images.values() if not name.folders}
    return {text: "/".join([*(() if name.key in bare else name.folders), name.key]) for text, name in images.items()}


def _metric(splits: Mapping[str, list[Question]]) -> str:
    """VQA's accuracy needs its ten people: with two who agree, their answer would score a third."""
    counts = (len(question.answers) for questions in splits.values() for question in questions if question.answers)
    return "vqa" if min(counts, default=0) >= _PEOPLE_OF_VQA else "exact"
