"""Training every config of a sweep over several seeds, and setting the results side by side."""

import hashlib
import itertools
import logging
import re
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

from mutan_jax.aliases import Report, Settings
from mutan_jax.analysis.figures import draw_sweep
from mutan_jax.config import parse_config, presets, run_file
from mutan_jax.data.dataset import Dataset
from mutan_jax.errors import UserError, unknown
from mutan_jax.fusion.costs import count_values
from mutan_jax.grid import Sweep, Variant
from mutan_jax.runs.notes import overlap_notes
from mutan_jax.storage.outputs import require_output
from mutan_jax.storage.paths import PathLike
from mutan_jax.storage.reading import read_json
from mutan_jax.storage.writing import write_atomically, write_json
from mutan_jax.tasks import TASKS
from mutan_jax.training.config import Config
from mutan_jax.workflows.load import evaluate_together, load_all
from mutan_jax.workflows.train import train

logger = logging.getLogger(__name__)


class _Job(NamedTuple):
    folder: Path
    config: Config


def sweep(
    config: Sweep | PathLike,
    data: PathLike,
    workdir: PathLike,
    overrides: Settings | None = None,
    split: str | None = None,
    seeds: int | None = None,
    part: tuple[int, int] = (1, 1),
) -> list[Report]:
    """Trains and scores what `workdir` still lacks. Returns the table's rows, and writes them with a figure.

    Args:
        config: `table1`, `figure4`, `figure5`, a Python file with a `get_sweep()`, or a `Sweep`.
        data: a folder written by `prepare` and `extract`.
        workdir: gets a folder for each variant, with a run for each seed.
        overrides: changes to every config.
        split: the one to score; by default `val`, unless that is trained on.
        seeds: how many, in place of the sweep's own number.
        part: `(i, n)` trains only every n-th run, from the i-th. The table has all that are finished.
    """
    plan = config if isinstance(config, Sweep) else _read(str(config))
    seeds = plan.seeds if seeds is None else seeds
    if seeds < 1 or not 1 <= part[0] <= part[1]:
        raise UserError("A sweep needs at least one seed, and a part I/N with I from 1 to N.")
    dataset, folder = Dataset(data), Path(workdir)
    require_output(folder / "results.json")
    variants = _by_name(plan)
    jobs = {name: _jobs(folder / _slug(name), parse_config(v.config, overrides), seeds) for name, v in variants.items()}
    if split is None and any("val" in first.config.trained_splits for first, *_ in jobs.values()):
        raise UserError("The sweep trains on val, so its scores there would mean little. Give a --split.")
    split = split or "val"
    dataset.split(split)  # A wrong name should fail before hours of training.
    scores = _Scores(dataset, split)
    by_seed = [job for same_seed in zip(*jobs.values(), strict=True) for job in same_seed]
    own = [job for job in by_seed[part[0] - 1 :: part[1]] if not scores.known(job.folder, [job])]
    for number, job in enumerate(own, start=1):
        logger.info("Run %d of %d: %s", number, len(own), job.folder)
        train(job.config, data, job.folder)
        scores.measure(job.folder, [job])
        jax.clear_caches()  # Or every run's compiled programs would stay.

    rows = []
    for name, variant in variants.items():
        results = [scores.known(job.folder, [job]) for job in jobs[name]]
        rows.append({"name": name, "series": variant.series, "x": variant.x} | _summary(results))
    for name, members in plan.ensembles.items():
        results = []
        for team in zip(*(jobs[member] for member in members), strict=True):
            place, ready = folder / _slug(name) / team[0].folder.name, all(scores.known(j.folder, [j]) for j in team)
            results.append(scores.known(place, team) or scores.measure(place, team) if ready else None)
        rows.append({"name": name, "series": name, "x": None} | _summary(results))
    _report(rows, plan.x_label, f"{TASKS[by_seed[0].config.task].spec.SCORE} on {split}, %", folder)
    return rows


def table(rows: Sequence[Report]) -> str:
    """Returns Markdown. The spread is the standard deviation over the seeds."""
    lines = ["| Model | Parameters besides the encoder | Score | Seeds |", "|---|---|---|---|"]
    for row in rows:
        done, spread = len(row["scores"]), "" if row["deviation"] is None else f" ± {row['deviation']:.2f}"
        cells = (f"{row['parameters']:,}", f"{row['mean']:.2f}{spread}") if done else ("", "")
        unseen = row.get("unseen")
        if unseen and unseen["count"]:
            cells = cells[0], f"{cells[1]} (the {unseen['count']:,} unseen: {unseen['mean']:.2f})"
        name = re.sub(r"([|*_<`\[\\])", r"\\\1", row["name"])
        seeds = done if done == row["seeds"] else f"{done} of {row['seeds']}"
        lines.append(f"| {name} | {' | '.join(cells)} | {seeds} |")
    notes = dict.fromkeys(note for row in rows for note in overlap_notes(row))
    return "\n\n".join(["\n".join(lines), *notes]) + "\n"


class _Scores:
    """Results are kept beside their runs, with a digest of all that they depend on."""

    def __init__(self, dataset: Dataset, split: str) -> None:
        self._dataset, self._split, self._features = dataset, split, dict[tuple[str, str], Any]()

    def known(self, place: Path, team: Sequence[_Job]) -> Report | None:
        file = self._file(place)
        result = read_json(file) if file.is_file() else {}
        return result if result.get("digest") == self._digest(team) else None

    def measure(self, place: Path, team: Sequence[_Job]) -> Report:
        runs = load_all([job.folder for job in team])
        report = evaluate_together(runs, self._dataset.folder, self._split)
        weights = (run.variables["params"] for run in runs)
        parameters = count_values([{key: tree[key] for key in tree if key != "encoder"} for tree in weights])
        result = {"score": runs[0].spec.main_score(report), "report": report}
        if report.get("unseen", {}).get("count"):
            result["unseen_score"] = runs[0].spec.main_score(report["unseen"])
        result |= {"parameters": parameters, "digest": self._digest(team)}
        write_json(self._file(place), result)
        return result

    def _file(self, place: Path) -> Path:
        return place.with_name(f"{place.name}.{self._split}.json")

    def _digest(self, team: Sequence[_Job]) -> str:
        facts = [(sorted(job.config.dotted().items()), self._facts(job.config)) for job in team]
        return hashlib.sha256(ascii((facts, self._dataset.digests)).encode()).hexdigest()

    def _facts(self, config: Config) -> Any:
        key = config.features.name, config.feature_kind
        if key not in self._features:
            self._features[key] = config.store(self._dataset).facts()
        return self._features[key]


def _read(name: str) -> Sweep:
    def checked(plan: Any) -> Sweep:
        if not isinstance(plan, Sweep):
            raise TypeError(f"it returns a {type(plan).__name__}, and not a Sweep")
        return plan

    return run_file(name, presets("mutan_jax.configs.sweeps"), "get_sweep", checked)


def _by_name(plan: Sweep) -> dict[str, Variant]:
    names = [", ".join(filter(None, [v.series, "" if v.x is None else f"{plan.x_label}={v.x}"])) for v in plan.variants]
    if not names or len({*names, *plan.ensembles}) < len(names) + len(plan.ensembles):
        raise UserError("A sweep needs variants, and no two of its rows may have the same series and x.")
    if absent := [name for name in itertools.chain(*plan.ensembles.values()) if name not in names]:
        raise unknown("member of an ensemble", absent[0], names)
    return dict(zip(names, plan.variants, strict=True))


def _slug(name: str) -> str:
    """The digest keeps apart names that differ only in punctuation or letter case."""
    return f"{'_'.join(re.findall(r'[A-Za-z0-9]+', name))[:80]}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def _jobs(folder: Path, config: Config, seeds: int) -> list[_Job]:
    chosen = range(config.seed, config.seed + seeds)
    return [_Job(folder / f"seed{seed}", config.override({"seed": seed})) for seed in chosen]


def _summary(results: Sequence[Report | None]) -> Report:
    done = [result for result in results if result]
    scores = [result["score"] for result in done]
    return {
        "parameters": done[0]["parameters"] if done else None,
        "mean": statistics.fmean(scores) if done else None,
        "deviation": statistics.stdev(scores) if len(done) > 1 else None,
        "scores": scores,
        "seeds": len(results),
    } | (_overlap(done) if done else {})


def _overlap(results: Sequence[Report]) -> Report:
    """Every seed learns from the same photos."""
    report = results[0]["report"]
    overlap = {key: report[key] for key in ("left_out", "seen", "damaged") if key in report}
    if "unseen" in report:
        images, count = report["unseen"]["images"], report["unseen"]["count"]
        mean = statistics.fmean(result["unseen_score"] for result in results) if count else None
        overlap["unseen"] = {"images": images, "count": count, "mean": mean}
    return overlap


def _report(rows: list[Report], x_label: str, y_label: str, folder: Path) -> None:
    write_json(folder / "results.json", rows)
    write_atomically(folder / "table.md", table(rows).encode())
    if drawn := [row for row in rows if row["scores"] and (row["x"] is not None or not x_label)]:
        draw_sweep(drawn, x_label, y_label, folder / "figure.png")
