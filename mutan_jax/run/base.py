"""What runs of both tasks share: their weights, their data set, and turning a photo into features."""

import contextlib
import functools
import math
import operator
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import jax
import numpy as np
import pyarrow as pa

from mutan_jax import hosts
from mutan_jax.config import dotted
from mutan_jax.data.dataset import Dataset
from mutan_jax.data.learnt import Overlap, ScoredSplit
from mutan_jax.data.photo_files import photos_at_hand
from mutan_jax.data.store import FeatureStore, to_half
from mutan_jax.devices import slices
from mutan_jax.errors import UserError
from mutan_jax.features.extract import Extractor
from mutan_jax.features.photos import Photo
from mutan_jax.files import PHOTO_SUFFIXES, AnyPath, PathLike
from mutan_jax.hub import CONFIG, WEIGHTS
from mutan_jax.outputs import require_output
from mutan_jax.run_folder import RunRecord
from mutan_jax.saved_weights import read_weights
from mutan_jax.tasks.blueprint import Blueprint, Inputs, feature_kind

Image = Photo | np.ndarray | jax.Array  # A file, a Pillow image, or an array of its features.


class Run[SomeBlueprint: Blueprint]:
    """A run folder, with the weights that did best on validation (with no validation, the latest ones).

    `model` and `variables` are plain Flax: `run.model.apply(run.variables, tokens, features)`.
    """

    def __init__(self, folder: AnyPath, record: RunRecord, step: int | None = None) -> None:
        blueprint = cast(SomeBlueprint, record.blueprint)
        self.folder, self.record, self.blueprint = folder, record, blueprint
        self.config, self.vocabulary, self.model = blueprint.config, blueprint.vocabulary, blueprint.model
        self.step, self.variables = read_weights(folder, blueprint, step)

    def dataset(self, data: PathLike | None = None) -> Dataset:
        """Opens a data set for this run's task: by default the one of training."""
        if (folder := data or self.record.data) is None:
            raise UserError(
                f"{self.folder} has no data set of its own. Give `search` or `serve` a --gallery, and others --data."
            )
        if data is None and not Path(folder).exists():
            raise UserError(
                f"{self.folder} was trained on {folder}, which is no longer there. "
                "Give it with --data, or to `search` with --gallery."
            )
        return Dataset(folder).for_task(self.config.task)

    def store(self, dataset: Dataset) -> FeatureStore:
        return FeatureStore(dataset.features_folder, feature_kind(self.config))

    def overlap(self, dataset: Dataset, split: str | None) -> Overlap:
        return self.record.overlap(dataset, self.store(dataset), split, self.folder)

    def require_output(self, out: PathLike, data: PathLike | None = None, inputs: Sequence[object] = ()) -> None:
        """Refuses an `out` that cannot be written, or would replace an input, the backbone or a data set's photo."""
        backbone = Path(self.blueprint.origin.get("backbone", ""))
        inputs = [*inputs, backbone / WEIGHTS, backbone / CONFIG]
        if Path(out).suffix.lower() in (*PHOTO_SUFFIXES, ".zip") and Path(out).exists():
            with contextlib.suppress(UserError):  # A run needs no data set.
                dataset = self.dataset(data)
                photos = photos_at_hand(dataset.photos, dataset.images()).values()
                inputs += [photo if isinstance(photo, Path) else photo.root.filename for photo in photos]
        require_output(out, inputs)

    def facts(self, dataset: Dataset, split: str) -> dict[str, Any]:
        """Returns what hosts must agree on to share the work on a split."""
        data = {"the split": split, "the split's digest": dataset.digests[split], **self.store(dataset).facts()}
        return dotted(self.config) | {"the run's step": self.step} | data

    def features(self, image: Image) -> np.ndarray:
        """Returns a batch of one, rounded as the features of training were."""
        if not isinstance(image, np.ndarray | jax.Array):
            return next(self.photo_features([image]))
        *grid, channels = shape = self.blueprint.shape
        if "imported" in self.blueprint.origin and image.shape[-1:] == (channels,) and image.ndim > bool(grid):
            to_half(np.asarray(image)[None], ["the array given"])
            return np.asarray(image, np.float32)[None]  # Other people's features have any regions, and no rounding.
        if image.shape not in (shape, (math.prod(grid), channels)):
            raise UserError(f"The features have the shape {image.shape}, but the model of {self.folder} takes {shape}.")
        return to_half(np.reshape(image, (1, *shape)), ["the array given"])

    def photo_features(self, photos: Sequence[Photo], names: Sequence[object] = ()) -> Iterator[np.ndarray]:
        """Yields the extractor's batches. `names` stand for the photos in messages."""
        named = slices(names or photos, self.extractor.batch_size(len(photos)))
        return (
            to_half(batch[feature_kind(self.config)], own)
            for batch, own in zip(self.extractor(photos), named, strict=True)
        )

    @functools.cached_property
    def extractor(self) -> Extractor:
        return Extractor.repeating(self.blueprint.origin, feature_kind(self.config))


def scored_split(runs: Sequence[Run], data: PathLike | None, split: str | None) -> ScoredSplit:
    """Opens a split, by default `val`, less the photos that any of the runs has learnt from."""
    with hosts.together():
        datasets = same_split(runs, data, split or "val")
        overlaps = [run.overlap(dataset, split) for run, dataset in zip(runs, datasets, strict=True)]
        advice = "Give --data or a --split with other photos."
        scored = ScoredSplit(datasets[0], split or "val", functools.reduce(operator.or_, overlaps), advice)
    hosts.require_same({"the photos learnt": scored.notes()})
    return scored


def same_split(runs: Sequence[Run], data: PathLike | None, split: str) -> list[Dataset]:
    """Without `data`, each run reads its own data set, so their features may differ but not their text."""
    first, *others = datasets = [run.dataset(data) for run in runs]
    first.split(split)
    for other in others:
        if other.digests.get(split) != first.digests[split]:
            raise UserError(f"The {split} splits of {first.folder} and {other.folder} differ. Give --data.")
    return datasets


def inputs_of(runs: Sequence[Run], data: PathLike | None, split: str, examples: pa.Table) -> list[Inputs]:
    """Returns some examples of a split as each run reads them, once all hosts are found to have the same."""
    with hosts.together():
        inputs = [run.blueprint.inputs(examples, run.store(run.dataset(data))) for run in runs]
    hosts.require_same({"the number of runs": len(runs)})
    for run in runs:
        hosts.require_same(run.facts(run.dataset(data), split))
    return inputs
