"""A sweep's runs: training those of one shape together, and keeping each one's result beside it."""

import contextlib
import hashlib
import logging
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

from mutan_jax.aliases import Report
from mutan_jax.data.dataset import Dataset
from mutan_jax.parallel import hosts
from mutan_jax.parallel.devices import even_size, slices
from mutan_jax.runs.overlap import ScoredSplit
from mutan_jax.runs.record import MANIFEST
from mutan_jax.runs.run import open_split
from mutan_jax.runs.spec import Member
from mutan_jax.runs.weights import read_weights
from mutan_jax.storage.reading import read_json
from mutan_jax.storage.writing import write_json
from mutan_jax.training.config import Config
from mutan_jax.training.curves import read_curves
from mutan_jax.training.stack import STACKED_KEYS, Stack, stack_size
from mutan_jax.workflows.experiment import begin, open_experiment
from mutan_jax.workflows.load import load_all
from mutan_jax.workflows.train import train

logger = logging.getLogger(__name__)


class Job(NamedTuple):
    folder: Path
    config: Config

    @property
    def shape(self) -> str:
        """Is the same for the jobs that one program can train."""
        return ascii(sorted(item for item in self.config.dotted().items() if item[0] not in STACKED_KEYS))


class Results:
    """Results are kept beside their runs, with a digest of all that they depend on."""

    def __init__(self, dataset: Dataset, split: str) -> None:
        self._dataset, self._split = dataset, split
        self._facts: dict[tuple[Any, ...], Any] = {}

    def known(self, place: Path, team: Sequence[Job]) -> Report | None:
        file = self._file(place)
        result = read_json(file) if file.is_file() else {}
        return result if result.get("digest") == self._digest(team) else None

    def complete(self, jobs: Iterable[Job]) -> None:
        """Trains and scores those that have no result."""
        groups: dict[str, list[Job]] = {}
        for job in jobs:
            if not self.known(job.folder, [job]):
                groups.setdefault(job.shape, []).append(job)
        for number, group in enumerate(groups.values(), start=1):
            logger.info("Shape %d of %d: %d run(s), from %s", number, len(groups), len(group), group[0].folder)
            self._complete_alike(group)
            jax.clear_caches()  # Or every shape's compiled programs would stay.

    def measure(self, place: Path, team: Sequence[Job]) -> Report:
        scored, members = open_split(load_all([job.folder for job in team]), self._dataset.folder, self._split)
        return self._write(place, team, members, scored)

    def _complete_alike(self, jobs: Sequence[Job]) -> None:
        new = [job for job in jobs if not (job.folder / MANIFEST).exists()]
        stacked = self._train_stacked(new) if len(new) > 1 else []
        for job in jobs:
            if job not in stacked:
                train(job.config, self._dataset.folder, job.folder)
                self.measure(job.folder, [job])

    def _train_stacked(self, jobs: Sequence[Job]) -> Sequence[Job]:
        """Returns those that it has finished: all, or none if they are too large."""
        config, datasets = open_experiment(jobs[0].config, self._dataset.folder)
        training, record = begin(jobs[0].folder, config, datasets)
        spec, size = training.spec, stack_size(training, training.config)
        if size < 2:
            return []
        stack, store = Stack(training, training.config), config.store(training.dataset)
        overlap = record.overlap(training.dataset, store, self._split, jobs[0].folder)
        scored = ScoredSplit(training.dataset, self._split, overlap, "Give a --split with other photos.")
        inputs = spec.inputs(scored.examples, store)
        for part in slices(jobs, even_size(len(jobs), size)):
            configs = [
                training.config.override({key: job.config.dotted()[key] for key in STACKED_KEYS}) for job in part
            ]
            with contextlib.ExitStack() as locks:
                for job, own in zip(part, configs, strict=True):
                    locks.enter_context(hosts.sole_job(job.folder))
                    record.derived("train", config=own).write(job.folder)
                stack.train(list(map(training.under, configs)), configs, [job.folder for job in part])
            for job in part:
                member = Member(spec, read_weights(job.folder, spec)[1], inputs, job.folder)
                self._write(job.folder, [job], [member], scored)
        return jobs

    def _write(self, place: Path, team: Sequence[Job], members: Sequence[Member], scored: ScoredSplit) -> Report:
        spec = members[0].spec
        report, scores = spec.evaluate_each(members, scored)
        result = {
            "score": spec.main_score(report),
            "report": report,
            "parameters": sum(member.spec.parameters() for member in members),
            "flops": sum(member.spec.flops for member in members),
            "step_ms": sum(map(_step_ms, team)),
            "by_image": _sums(scored.examples["image"].to_pylist(), scores),
            "by_type": _sums(spec.types_of(scored.examples), scores),
            "digest": self._digest(team),
        }
        if report.get("unseen", {}).get("count"):
            result["unseen_score"] = spec.main_score(report["unseen"])
        write_json(self._file(place), result, indent=None)
        return result

    def _file(self, place: Path) -> Path:
        return place.with_name(f"{place.name}.{self._split}.json")

    def _digest(self, team: Sequence[Job]) -> str:
        facts = [(sorted(job.config.dotted().items()), self._inputs_of(job.config)) for job in team]
        return hashlib.sha256(ascii((facts, self._dataset.digests)).encode()).hexdigest()

    def _inputs_of(self, config: Config) -> Any:
        key = config.features.name, config.feature_kind
        if key not in self._facts:
            self._facts[key] = config.store(self._dataset).facts()
        return self._facts[key]


def _sums(groups: Sequence[str], scores: Any) -> dict[str, list[float]]:
    """Returns the sum of each group's scores, and their number."""
    sums: dict[str, list[float]] = {}
    for group, score in zip(groups, scores.tolist(), strict=False):
        total, count = sums.get(group, (0.0, 0))
        sums[group] = [total + score, count + 1]
    return sums


def _step_ms(job: Job) -> float:
    """The first line has the compilation in it."""
    rates = [line["examples_per_second"] for line in read_curves(job.folder) if "examples_per_second" in line]
    return 1000 * job.config.batch_size / statistics.median(rates[1:] or rates)
