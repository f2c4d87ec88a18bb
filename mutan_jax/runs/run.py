"""What the runs of all tasks share: their weights, their data set, their scores, and a photo's features."""

import contextlib
import functools
import math
import operator
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import jax
import numpy as np
import PIL.Image
import pyarrow as pa

from mutan_jax.aliases import Report
from mutan_jax.data.dataset import Dataset
from mutan_jax.data.names import PHOTO_SUFFIXES
from mutan_jax.data.photo_files import photos_at_hand
from mutan_jax.errors import UserError, all_results
from mutan_jax.features.extract import Extractor
from mutan_jax.features.photos import Photo, load_photo
from mutan_jax.features.store import FeatureStore, to_float16
from mutan_jax.parallel import hosts
from mutan_jax.runs.findings import Findings
from mutan_jax.runs.folds import Fold
from mutan_jax.runs.overlap import ScoredSplit
from mutan_jax.runs.record import RunRecord
from mutan_jax.runs.spec import Member, Spec
from mutan_jax.runs.weights import read_weights
from mutan_jax.storage.outputs import require_output
from mutan_jax.storage.paths import AnyPath, PathLike, as_path
from mutan_jax.storage.pretrained import FILES
from mutan_jax.text.tower import ROLE

Image = Photo | np.ndarray | jax.Array  # A file, a Pillow image, or an array of its features.


class Run[S: Spec]:
    """A run folder, with the weights that did best on validation (with no validation, the latest ones).

    `model` and `variables` are plain Flax: `run.model.apply(run.variables, tokens, features)`.
    """

    def __init__(self, folder: AnyPath, record: RunRecord, step: int | None = None) -> None:
        spec = cast(S, record.spec)
        self.folder, self.record, self.spec = folder, record, spec
        self.config, self.vocabulary, self.model = spec.config, spec.vocabulary, spec.model
        self.step, self.variables = read_weights(folder, spec, step)

    def dataset(self, data: PathLike | None = None) -> Dataset:
        """Opens a data set for this run's task: by default the one of training."""
        folder = data or self.record.data
        if folder is None:
            raise UserError(
                f"{self.folder} has no data set of its own. Give `search` or `serve` a --gallery, and others --data."
            )
        if data is None and not as_path(folder).exists():
            raise UserError(
                f"{self.folder} was trained on {folder}, which is no longer there. "
                "Give it with --data, or to `search` with --gallery."
            )
        dataset, folds = Dataset(folder).holding(self.config.RECORDS), self.config.folds
        if not folds.count or "train" not in dataset.counts:
            return dataset
        fold = Fold(dataset, self.store(dataset), folds.index, folds.count)
        return fold if fold.digests["val"] == self.record.digests.get("val") else dataset  # Another has its own splits.

    def store(self, dataset: Dataset) -> FeatureStore:
        return self.spec.store(dataset)

    def evaluate(self, data: PathLike | None = None, split: str | None = None, *args: Any, **options: Any) -> Report:
        """Scores the held-out examples of a split: by default `val`, of the data set of training."""
        scored, members = open_split([self], data, split)
        return self.spec.evaluate(members, scored, *args, **options)

    def findings(self, member: Member, split: ScoredSplit) -> Findings:
        """Returns what a report shows."""
        return Findings(self.spec.headline(self.spec.evaluate([member], split)), {})

    def require_output(self, out: PathLike, data: PathLike | None = None, inputs: Sequence[object] = ()) -> None:
        """Refuses an `out` that cannot be written, or would replace an input, a tower or a data set's photo."""
        folders = self.spec.origin.get("backbone", ""), self.spec.tower.origin[ROLE] if self.spec.tower else ""
        inputs = [*inputs, *(Path(folder, file) for folder in filter(None, folders) for file in FILES)]
        if Path(out).suffix.lower() in (*PHOTO_SUFFIXES, ".zip") and Path(out).exists():
            with contextlib.suppress(UserError):  # A run needs no data set.
                dataset = self.dataset(data)
                photos = photos_at_hand(dataset.photos, dataset.images()).values()
                inputs += [photo if isinstance(photo, Path) else photo.root.filename for photo in photos]
        require_output(out, inputs)

    def facts(self, dataset: Dataset, split: str) -> dict[str, Any]:
        """Returns what hosts must agree on to share the work on a split."""
        data = {"the split": split, "the split's digest": dataset.digests[split], **self.store(dataset).facts()}
        return self.config.dotted() | self.spec.facts() | {"the run's step": self.step} | data

    def features(self, image: Image) -> np.ndarray:
        """Returns a batch of one, rounded as the features of training were."""
        if not isinstance(image, np.ndarray | jax.Array):
            return all_results(self.features_of_each([image]))[0][None]
        *grid, channels = shape = self.spec.shape
        if "imported" in self.spec.origin and image.shape[-1:] == (channels,) and image.ndim > bool(grid):
            to_float16(np.asarray(image)[None], ["the array given"])
            return np.asarray(image, np.float32)[None]  # Other people's features have any regions, and no rounding.
        if image.shape not in (shape, (math.prod(grid), channels)):
            raise UserError(f"The features have the shape {image.shape}, but the model of {self.folder} takes {shape}.")
        return to_float16(np.reshape(image, (1, *shape)), ["the array given"])

    def seen(self, photo: Photo, size: int = 448) -> PIL.Image.Image:
        """Returns the part of a photo that the model sees, which is what its attention covers."""
        return load_photo(photo, self.extractor.framing.scaled(size))

    def features_of_each(self, images: Sequence[Image]) -> Iterator[np.ndarray | UserError]:
        """Yields each one's features, or why it has none. Photos are extracted in batches."""
        photos = [image for image in images if not isinstance(image, np.ndarray | jax.Array)]
        batches = self.extractor.of_readable(photos) if photos else ()
        extracted = (
            pair for batch, errors in batches for pair in zip(batch[self.config.feature_kind], errors, strict=True)
        )
        for image in images:
            try:
                if isinstance(image, np.ndarray | jax.Array):
                    yield self.features(image)[0]
                else:
                    features, unread = next(extracted)
                    yield unread or to_float16(features[None], [str(image)])[0]
            except UserError as error:
                yield error

    @functools.cached_property
    def extractor(self) -> Extractor:
        return Extractor.repeating(self.spec.origin, self.config.feature_kind)


def open_split(runs: Sequence[Run], data: PathLike | None, split: str | None) -> tuple[ScoredSplit, list[Member]]:
    """Returns a split, by default `val`, less the photos that any of the runs has learnt, and how each reads it."""
    with hosts.together():
        datasets = same_split(runs, data, split or "val")
        overlaps = [
            run.record.overlap(dataset, run.store(dataset), split, run.folder)
            for run, dataset in zip(runs, datasets, strict=True)
        ]
        advice = "Give --data or a --split with other photos."
        scored = ScoredSplit(datasets[0], split or "val", functools.reduce(operator.or_, overlaps), advice)
    hosts.require_same({"the photos learnt": scored.notes()})
    return scored, members_of(runs, data, scored.name, scored.examples)


def same_split(runs: Sequence[Run], data: PathLike | None, split: str) -> list[Dataset]:
    """Without `data`, each run reads its own data set, so their features may differ but not their text."""
    first, *others = datasets = [run.dataset(data) for run in runs]
    first.split(split)
    for other in others:
        if other.digests.get(split) != first.digests[split]:
            raise UserError(f"The {split} splits of {first.folder} and {other.folder} differ. Give --data.")
    return datasets


def members_of(runs: Sequence[Run], data: PathLike | None, split: str, examples: pa.Table) -> list[Member]:
    """Returns some examples of a split as each run reads them, once all hosts are found to have the same."""
    with hosts.together():
        inputs = [run.spec.inputs(examples, run.store(run.dataset(data))) for run in runs]
    hosts.require_same({"the number of runs": len(runs)})
    for run in runs:
        hosts.require_same(run.facts(run.dataset(data), split))
    return [Member(run.spec, run.variables, each, run.folder) for run, each in zip(runs, inputs, strict=True)]
