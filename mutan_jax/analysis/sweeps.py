"""Training every config of a sweep over several seeds and folds, and setting the results side by side."""

import hashlib
import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mutan_jax.aliases import Report, Settings
from mutan_jax.analysis import sweep_tables
from mutan_jax.analysis.figures import draw_sweep
from mutan_jax.analysis.sweep_jobs import Job, Results
from mutan_jax.analysis.sweep_rows import BySeed, summary
from mutan_jax.config import load_config, parse_config, presets, run_file
from mutan_jax.data.dataset import Dataset
from mutan_jax.errors import UserError, unknown
from mutan_jax.grid import Sweep, Variant
from mutan_jax.storage.outputs import require_output
from mutan_jax.storage.paths import PathLike
from mutan_jax.storage.writing import write_atomically, write_json
from mutan_jax.tasks import TASKS
from mutan_jax.training.config import Config


def sweep(
    config: Sweep | PathLike,
    data: PathLike,
    workdir: PathLike,
    overrides: Settings | None = None,
    split: str | None = None,
    seeds: int | None = None,
    part: tuple[int, int] = (1, 1),
    folds: int | None = None,
    baseline: str | None = None,
) -> list[Report]:
    """Trains and scores what `workdir` still lacks. Returns the table's rows, and writes them with a figure.

    Args:
        config: `table1`, `figure4`, `figure5`, a Python file with a `get_sweep()`, a `Sweep`, or one preset.
        data: a folder written by `prepare` and `extract`.
        workdir: gets a folder for each variant, with a run for each seed and fold.
        overrides: changes to every config.
        split: the one to score; by default `val`, unless that is trained on.
        seeds: how many, in place of the sweep's own number.
        part: `(i, n)` trains only every n-th run, from the i-th. The table has all that are finished.
        folds: cross-validate over `train` and `val` together, dealt by photo into so many folds.
        baseline: the row that the others are held against. By default the sweep's own, or else the first.
    """
    plan = config if isinstance(config, Sweep) else _read(str(config))
    seeds = plan.seeds if seeds is None else seeds
    if seeds < 1 or not 1 <= part[0] <= part[1]:
        raise UserError("A sweep needs at least one seed, and a part I/N with I from 1 to N.")
    if folds is not None and (folds < 2 or split not in (None, "val")):
        raise UserError("Cross-validation needs at least 2 folds, and scores each in turn. Give it no --split.")
    dataset, folder = Dataset(data), Path(workdir)
    require_output(folder / "results.json")
    variants = _by_name(plan)
    names = [*variants, *plan.ensembles]
    baseline = baseline or plan.baseline or names[0]
    if baseline not in names:
        raise unknown("baseline", baseline, names)
    jobs = {
        name: _jobs(folder / _slug(name), parse_config(v.config, overrides), seeds, folds)
        for name, v in variants.items()
    }
    everything = [job for same_seed in zip(*jobs.values(), strict=True) for job in itertools.chain(*same_seed)]
    if split is None and any("val" in job.config.trained_splits for job in everything):
        raise UserError("The sweep trains on val, so its scores there would mean little. Give a --split.")
    split = split or "val"
    dataset.split("train" if folds else split)  # A wrong name should fail before hours of training.
    results = Results(dataset, split)
    results.complete(everything[part[0] - 1 :: part[1]])

    found: dict[str, BySeed] = {
        name: [[results.known(job.folder, [job]) for job in seed] for seed in own] for name, own in jobs.items()
    }
    for name, members in plan.ensembles.items():
        teams = (zip(*seed, strict=True) for seed in zip(*(jobs[member] for member in members), strict=True))
        found[name] = [[_of_ensemble(results, folder / _slug(name), team) for team in seed] for seed in teams]
    places = {name: {"series": each.series, "x": each.x} for name, each in variants.items()}
    rows = [
        {"name": name, "series": name, "x": None} | places.get(name, {}) | summary(found[name], found[baseline])
        for name in names
    ]
    scored_on = f"over {folds} folds" if folds else f"on {split}"
    _report(rows, plan.x_label, f"{TASKS[everything[0].config.task].spec.SCORE} {scored_on}, %", folder)
    return rows


def _of_ensemble(results: Results, folder: Path, team: Sequence[Job]) -> Report | None:
    place = folder / team[0].folder.name
    if not all(results.known(job.folder, [job]) for job in team):
        return None
    return results.known(place, team) or results.measure(place, team)


def _read(name: str) -> Sweep:
    def checked(plan: Any) -> Sweep:
        if not isinstance(plan, Sweep):
            raise TypeError(f"it returns a {type(plan).__name__}, and not a Sweep")
        return plan

    if name in presets():
        return Sweep([Variant(name, load_config(name))])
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


def _jobs(folder: Path, config: Config, seeds: int, folds: int | None) -> list[list[Job]]:
    """Returns those of each seed."""
    by_fold = (
        {f"-fold{n}of{folds}": {"folds.count": folds, "folds.index": n} for n in range(folds)} if folds else {"": {}}
    )
    return [
        [
            Job(folder / f"seed{seed}{ending}", config.override({"seed": seed} | fold))
            for ending, fold in by_fold.items()
        ]
        for seed in range(config.seed, config.seed + seeds)
    ]


def _report(rows: list[Report], x_label: str, y_label: str, folder: Path) -> None:
    write_json(folder / "results.json", rows)
    write_atomically(folder / "table.md", sweep_tables.table(rows).encode())
    write_atomically(folder / "table.csv", sweep_tables.as_csv(rows))
    write_atomically(folder / "table.tex", sweep_tables.latex(rows).encode())
    if drawn := [row for row in rows if row["scores"] and (row["x"] is not None or not x_label)]:
        draw_sweep(drawn, x_label, y_label, folder / "figure.png")
