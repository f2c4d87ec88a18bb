"""One HTML file that compares runs, and needs nothing else to be read."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

from mutan_jax.analysis.figures import COLORS, curves_svgs
from mutan_jax.data.dataset import Dataset
from mutan_jax.data.photo_files import locate_photos
from mutan_jax.display.markup import inline, render, thumbnail
from mutan_jax.errors import UserError
from mutan_jax.features.origins import describe
from mutan_jax.fusion.costs import count_values
from mutan_jax.runs.findings import Card
from mutan_jax.runs.run import open_split
from mutan_jax.storage.paths import PathLike, as_path, without_paths
from mutan_jax.storage.writing import write_atomically
from mutan_jax.text.tower import ROLE
from mutan_jax.training.curves import read_curves
from mutan_jax.workflows.load import load_all, short_names

logger = logging.getLogger(__name__)


def report(
    *runs: PathLike, out: PathLike = "report.html", data: PathLike | None = None, split: str | None = None
) -> None:
    """Writes learning curves, the differences between configs, scores, and right and wrong examples.

    Args:
        runs: run folders or exports, of one task.
        out: the file to write.
        data: the data set to score on. By default, each run's own.
        split: by default `val`.
    """
    folders = short_names(runs)
    loaded = dict(zip(folders, load_all(list(folders.values())), strict=True))
    spec = next(iter(loaded.values())).spec
    for run in loaded.values():
        run.require_output(out, data)
    scores, examples, notes = {}, {}, []
    for name, run in loaded.items():
        logger.info("Scoring %s", name)
        try:
            scored, [member] = open_split([run], data, split)
            scores[name], cards = run.findings(member, scored)
            examples[name] = _with_photos(cards, scored.dataset)
            notes += [f"{name}. {note}" for note in scored.notes()]
        except UserError as error:
            if data or split:
                raise
            logger.warning("No scores: %s", error)
            notes.append(f"No scores: {_without_folders(str(error), run)}")
    config = _side_by_side([without_paths(run.config.dotted()) for run in loaded.values()])
    curves = {name: read_curves(run.folder) for name, run in loaded.items()}
    drawn = curves_svgs(curves, spec.SCORE) if any(curves.values()) else {}
    page = render(
        "report.html",
        title=spec.TITLE,
        runs=list(loaded),
        colors=dict(zip(loaded, itertools.cycle(COLORS))),
        notes=notes,
        overview=_side_by_side([_overview(run, data) for run in loaded.values()]),
        curves={title: inline(svg, "image/svg+xml") for title, svg in drawn.items()},
        scores_title=f"{spec.FINDINGS} on {split or 'val'}",
        scores=_side_by_side([scores.get(name, {}) for name in loaded]),
        config={key: row for key, row in sorted(config.items()) if len(row) == 1 or len(set(row)) > 1},
        examples=examples,
    )
    write_atomically(as_path(out), page.encode(errors="replace"))
    logger.info("Wrote %s", out)


def _with_photos(cards: dict[str, list[Card]], dataset: Dataset) -> dict[str, list[dict[str, Any]]]:
    names = {name for group in cards.values() for card in group for name in (card.image, card.rival) if name}
    found = {name: thumbnail(photo) for name, photo in locate_photos(dataset.photos, sorted(names)).items()}

    def shown(card: Card) -> dict[str, Any]:
        name = PurePosixPath(card.image).name  # A table may name its photos by their whole paths.
        return card._asdict() | {"image": name, "photo": found.get(card.image), "rival": found.get(card.rival or "")}

    return {verdict: list(map(shown, group)) for verdict, group in cards.items()}


def _without_folders(message: str, run: Any) -> str:
    """A report is for sharing, so it does not tell where its author keeps things."""
    towers = run.spec.origin.get("backbone"), run.spec.tower and run.spec.tower.origin[ROLE]
    folders = {str(folder) for folder in (run.folder, run.record.data, *towers) if folder}
    for folder in sorted(folders, key=len, reverse=True):
        message = message.replace(folder, as_path(folder).name) if "/" in folder else message
    return message


def _overview(run: Any, data: PathLike | None) -> dict[str, Any]:
    folder = data or run.record.data
    origin = {key: value for key, value in run.spec.origin.items() if key not in ("weights", "settings")}
    return {
        "Data set": folder and as_path(folder).name,
        "Features": describe(without_paths(origin)),
        **({"Text tower": without_paths(run.spec.tower.origin)[ROLE]} if run.spec.tower else {}),
        "Parameters": f"{count_values(run.variables['params']):,}",
        "Step of the weights": f"{run.step:,}",
    }


def _side_by_side(columns: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    return {key: [column.get(key) for column in columns] for key in dict.fromkeys(itertools.chain(*columns))}
