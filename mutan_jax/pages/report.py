"""One HTML file that compares runs, and needs nothing else to be read."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from mutan_jax.analysis.figures import COLORS, curves_svg
from mutan_jax.config import dotted
from mutan_jax.data.origins import describe
from mutan_jax.errors import UserError
from mutan_jax.files import PathLike, as_path, without_paths, write_atomically
from mutan_jax.fusion.costs import count_values
from mutan_jax.pages import findings
from mutan_jax.pages.markup import inline, render
from mutan_jax.run import load_all, short_names
from mutan_jax.training.curves import read_curves

logger = logging.getLogger(__name__)

_BY_TASK: dict[str, tuple[str, str, Any]] = {
    "vqa": ("Visual question answering", "Accuracy on {}, in percent", findings.of_answers),
    "retrieval": ("Image-sentence retrieval", "Recall on {}, in percent", findings.of_rankings),
}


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
    title, scores_title, examine = _BY_TASK[next(iter(loaded.values())).config.task]
    for run in loaded.values():
        run.require_output(out, data)
    found, notes = {}, []
    for name, run in loaded.items():
        logger.info("Scoring %s", name)
        try:
            found[name] = examine(run, data, split)
            notes += [f"{name}. {note}" for note in found[name].notes]
        except UserError as error:
            if data or split:
                raise
            logger.warning("No scores: %s", error)
            notes.append(f"No scores: {_without_folders(str(error), run)}")
    config = _side_by_side([without_paths(dotted(run.config)) for run in loaded.values()])
    curves = {name: read_curves(run.folder) for name, run in loaded.items()}
    page = render(
        "report.html",
        title=title,
        runs=list(loaded),
        colors=dict(zip(loaded, itertools.cycle(COLORS))),
        notes=notes,
        overview=_side_by_side([_overview(run, data) for run in loaded.values()]),
        curves=any(curves.values()) and inline(curves_svg(curves), "image/svg+xml"),
        scores_title=scores_title.format(split or "val"),
        scores=_side_by_side([found[name].scores if name in found else {} for name in loaded]),
        config={key: row for key, row in sorted(config.items()) if len(row) == 1 or len(set(row)) > 1},
        examples={name: each.cards for name, each in found.items()},
    )
    write_atomically(as_path(out), page.encode(errors="replace"))
    logger.info("Wrote %s", out)


def _without_folders(message: str, run: Any) -> str:
    """A report is for sharing, so it does not tell where its author keeps things."""
    folders = {str(folder) for folder in (run.folder, run.record.data, run.blueprint.origin.get("backbone")) if folder}
    for folder in sorted(folders, key=len, reverse=True):
        message = message.replace(folder, as_path(folder).name) if "/" in folder else message
    return message


def _overview(run: Any, data: PathLike | None) -> dict[str, Any]:
    origin = {key: value for key, value in run.blueprint.origin.items() if key != "weights"}
    return {
        "Data set": (folder := data or run.record.data) and as_path(folder).name,
        "Features": describe(without_paths(origin)),
        "Parameters": f"{count_values(run.variables['params']):,}",
        "Step of the weights": f"{run.step:,}",
    }


def _side_by_side(columns: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    return {key: [column.get(key) for column in columns] for key in dict.fromkeys(itertools.chain(*columns))}
