"""Answering or searching for every row of a table, and writing the results beside the user's own columns."""

import contextlib
import logging
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from mutan_jax.data.sources.options import Options
from mutan_jax.data.sources.queries import Queries, read_queries
from mutan_jax.errors import UserError, first_few
from mutan_jax.runs.run import Run
from mutan_jax.storage.paths import PathLike
from mutan_jax.storage.spreadsheets import table_writer, write_table
from mutan_jax.tasks.retrieval.run import RetrievalRun
from mutan_jax.tasks.vqa.run import VqaRun

logger = logging.getLogger(__name__)


def ask_table(
    run: VqaRun, table: PathLike, out: PathLike, choices: Sequence[str] | None = None, **options: Any
) -> None:
    """Writes the table's rows, in their order, with the columns `answer` and `probability` added.

    `options` are those of `prepare` for a table, such as `images` and `columns`. A row that cannot be answered is
    named, and its two cells stay empty.
    """
    with _opened(run, table, out, Options(**options), needs_both=True) as queries:
        assert queries.photos is not None and queries.texts is not None
        results: list[list[Any]] = [[None, None] for _ in queries.rows]
        asked = {row: photo for row, photo in enumerate(queries.photos) if photo}
        numbers, notes = list(asked), _Notes(queries)
        replies = run.ask_each(list(asked.values()), [queries.texts[row] for row in asked], 1, choices=choices)
        for number, reply in tqdm(replies, "ask", len(asked), unit=" questions", disable=None):
            if notes.add(numbers[number], reply):
                results[numbers[number]] = [reply.answer, round(reply.probabilities[reply.answer], 6)]
    notes.say()
    _write(out, queries, ["answer", "probability"], [[result] for result in results])


def search_table(
    run: RetrievalRun,
    table: PathLike,
    out: PathLike,
    gallery: PathLike | None = None,
    split: str | None = None,
    top: int = 10,
    rerank: Sequence[RetrievalRun] = (),
    rerank_top: int | None = None,
    **options: Any,
) -> None:
    """Writes each of the table's rows once for each of its `top` hits, with `rank`, `score`, `hit` and `hit_caption`.

    It searches by the table's text, or if it has none by its photos. `options` are those of `ask_table`.
    """
    with _opened(run, table, out, Options(**options), needs_both=False) as queries:
        opened, notes = run.gallery(gallery, split, rerank, rerank_top), _Notes(queries)
        asked = {row: query for row, query in enumerate(queries.texts or queries.photos or ()) if query is not None}
        replies = opened.search_each(list(asked.values()), top, are_texts=queries.texts is not None)
        results: list[list[list[Any]]] = [[[None] * 4] for _ in queries.rows]
        for row, reply in zip(asked, tqdm(replies, "search", len(asked), unit=" queries", disable=None), strict=True):
            if notes.add(row, reply):
                results[row] = [[rank, hit.score, hit.image, hit.caption] for rank, hit in enumerate(reply.hits, 1)]
    notes.say()
    _write(out, queries, ["rank", "score", "hit", "hit_caption"], results)


@contextlib.contextmanager
def _opened(run: Run, table: PathLike, out: PathLike, options: Options, needs_both: bool) -> Iterator[Queries]:
    table_writer(out)
    run.require_output(out, inputs=[table])
    with tempfile.TemporaryDirectory() as scratch:  # For photos that are in the table's cells.
        queries = read_queries(Path(table), options, Path(scratch), needs_both)
        run.require_output(out, inputs=list(set(queries.photos or ())))
        yield queries


class _Notes:
    """What to tell of some rows, once they are all done."""

    def __init__(self, queries: Queries) -> None:
        self._places = queries.places
        missing = [row for row, photo in enumerate(queries.photos or ()) if photo is None]
        self._failed = dict.fromkeys(missing, "its photo is missing")
        self._cut: list[int] = []

    def add(self, row: int, reply: Any) -> bool:
        """Returns whether the reply is a result."""
        if isinstance(reply, UserError):
            self._failed[row] = str(reply).rstrip(".")
        elif reply.dropped_words:
            self._cut.append(row)
        return row not in self._failed

    def say(self) -> None:
        failures = [f"{self._places[row]}: {cause}" for row, cause in sorted(self._failed.items())]
        if len(failures) == len(self._places):
            raise UserError(f"No row has a result. {failures[0]}.")
        for failure in failures:
            logger.warning("No result for %s.", failure)
        if cut := [self._places[row] for row in sorted(self._cut)]:
            logger.warning("%s texts have more words than the model reads: %s", f"{len(cut):,}", first_few(cut))


def _write(out: PathLike, queries: Queries, names: list[str], results: Sequence[Sequence[list[Any]]]) -> None:
    taken = {name.strip().casefold() for name in queries.header}
    while taken.intersection(names):
        names = [f"model_{name}" for name in names]
        logger.info("The table has a column of the same name, so those that are added are %s", ", ".join(names))
    rows = ([*cells, *result] for cells, own in zip(queries.rows, results, strict=True) for result in own)
    write_table(out, [*queries.header, *names], rows)
    logger.info("Wrote the results for %s rows to %s", f"{len(queries.rows):,}", out)
