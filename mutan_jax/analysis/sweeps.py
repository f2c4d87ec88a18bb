"""Training every config of a sweep over several seeds, and setting the results side by side."""

import hashlib
import itertools
import logging
import re
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
from ml_collections import ConfigDict

from mutan_jax.analysis.figures import draw_sweep
from mutan_jax.config import load_config, presets, run_file, trained_splits
from mutan_jax.data.dataset import Dataset
from mutan_jax.data.notes import overlap_notes
from mutan_jax.data.store import FeatureStore
from mutan_jax.errors import UserError, unknown
from mutan_jax.experiment import train
from mutan_jax.files import PathLike, read_json, write_atomically, write_json
from mutan_jax.fusion.costs import count_values
from mutan_jax.grid import Sweep, Variant
from mutan_jax.metrics.ranking import recall_sum
from mutan_jax.outputs import require_output
from mutan_jax.run import evaluate
from mutan_jax.run_folder import RunRecord
from mutan_jax.tasks.blueprint import feature_kind

logger = logging.getLogger(__name__)


class _Job(NamedTuple):
    folder: Path
    config: ConfigDict


def sweep(
    config: Sweep | PathLike,
    data: PathLike,
    workdir: PathLike,
    overrides: Mapping[str, Any] | None = None,
    split: str | None = None,
    seeds: int | None = None,
    part: tuple[int, int] = (1, 1),
) -> list[dict[str, Any]]:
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
    jobs = {name: _jobs(folder / _slug(name), load_config(v.config, overrides), seeds) for name, v in variants.items()}
    if split is None and any("val" in trained_splits(first.config) for first, *_ in jobs.values()):
        raise UserError("The sweep trains on val, so its scores there would mean little. Give a --split.")
    dataset.split(split := split or "val")  # A wrong name should fail before hours of training.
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
    _report(rows, plan.x_label, f"{'Accuracy' if dataset.task == 'vqa' else 'Sum of recalls'} on {split}, %", folder)
    return rows


def table(rows: Sequence[Mapping[str, Any]]) -> str:
    """Returns Markdown. The spread is the standard deviation over the seeds."""
    lines = ["| Model | Parameters besides the encoder | Score | Seeds |", "|---|---|---|---|"]
    for row in rows:
        done, spread = len(row["scores"]), "" if row["deviation"] is None else f" ± {row['deviation']:.2f}"
        cells = (f"{row['parameters']:,}", f"{row['mean']:.2f}{spread}") if done else ("", "")
        if (unseen := row.get("unseen")) and unseen["count"]:
            cells = cells[0], f"{cells[1]} (the {unseen['count']:,} unseen: {unseen['mean']:.2f})"
        name = re.sub(r"([|*_<`\[\\])", r"\\\1", row["name"])
        seeds = done if done == row["seeds"] else f"{done} of {row['seeds']}"
        lines.append(f"| {name} | {' | '.join(cells)} | {seeds} |")
    notes = dict.fromkeys(note for row in rows for note in overlap_notes(row))
    return "\n\n".join(["\n".join(lines), *notes]) + "\n"


class _Scores:
    """Results are kept beside their runs, with a digest of all that they depend on."""

    def __init__(self, dataset: Dataset, split: str) -> None:
        self._dataset, self._split, self._features = dataset, split, dict[str, Any]()

    def known(self, place: Path, team: Sequence[_Job]) -> dict[str, Any] | None:
        result = read_json(file) if (file := self._file(place)).is_file() else {}
        return result if result.get("digest") == self._digest(team) else None

    def measure(self, place: Path, team: Sequence[_Job]) -> dict[str, Any]:
        report = evaluate(*(job.folder for job in team), data=self._dataset.folder, split=self._split)
        weights = (RunRecord.read(job.folder).blueprint.template()["params"] for job in team)
        parameters = count_values([{key: tree[key] for key in tree if key != "encoder"} for tree in weights])
        result = {"score": _score(report), "report": report}
        result |= {"parameters": parameters, "digest": self._digest(team)}
        write_json(self._file(place), result)
        return result

    def _file(self, place: Path) -> Path:
        return place.with_name(f"{place.name}.{self._split}.json")

    def _digest(self, team: Sequence[_Job]) -> str:
        if (kind := feature_kind(team[0].config)) not in self._features:
            self._features[kind] = FeatureStore(self._dataset.features_folder, kind).facts()
        facts = [job.config.to_json(sort_keys=True) for job in team], self._dataset.digests, self._features[kind]
        return hashlib.sha256(ascii(facts).encode()).hexdigest()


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


def _jobs(folder: Path, config: ConfigDict, seeds: int) -> list[_Job]:
    chosen = range(config.seed, config.seed + seeds)
    return [_Job(folder / f"seed{seed}", load_config(config, {"seed": seed})) for seed in chosen]


def _summary(results: Sequence[Mapping[str, Any] | None]) -> dict[str, Any]:
    done = [result for result in results if result]
    scores = [result["score"] for result in done]
    return {
        "parameters": done[0]["parameters"] if done else None,
        "mean": statistics.fmean(scores) if done else None,
        "deviation": statistics.stdev(scores) if len(done) > 1 else None,
        "scores": scores,
        "seeds": len(results),
    } | _overlap([result["report"] for result in done])


def _score(report: Mapping[str, Any]) -> float:
    return report["accuracy"] if "accuracy" in report else recall_sum(dict(report))


def _overlap(reports: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Every seed learns from the same photos."""
    overlap = {key: reports[0][key] for key in ("left_out", "seen") if reports and key in reports[0]}
    if "seen" in overlap:
        unseen = [report["unseen"] for report in reports]
        mean = statistics.fmean(map(_score, unseen)) if unseen[0]["count"] else None
        overlap["unseen"] = {"images": unseen[0]["images"], "count": unseen[0]["count"], "mean": mean}
    return overlap


def _report(rows: list[dict[str, Any]], x_label: str, y_label: str, folder: Path) -> None:
    write_json(folder / "results.json", rows)
    write_atomically(folder / "table.md", table(rows).encode())
    if drawn := [row for row in rows if row["scores"] and (row["x"] is not None or not x_label)]:
        draw_sweep(drawn, x_label, y_label, folder / "figure.png")
