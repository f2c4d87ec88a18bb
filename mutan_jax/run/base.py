"""What runs of both tasks share: their weights, their data set, and turning a photo into features."""

import functools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import jax
import numpy as np

from mutan_jax.config import dotted
from mutan_jax.data.dataset import Dataset
from mutan_jax.data.store import FeatureStore, to_half
from mutan_jax.devices import slices
from mutan_jax.errors import UserError
from mutan_jax.features.extract import Extractor
from mutan_jax.features.photos import Photo
from mutan_jax.files import AnyPath, PathLike
from mutan_jax.run_folder import RunRecord
from mutan_jax.saved_weights import read_weights
from mutan_jax.tasks.blueprint import Blueprint, feature_kind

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
