"""Everything about a run but its weights: the model, and the vocabulary and features that it was made for."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Array, Key
from ml_collections import ConfigDict

from mutan_jax.data.dataset import TEXT_COLUMN
from mutan_jax.data.joined import Features, Gather, JoinedFeatures
from mutan_jax.data.origins import describe, same_origin
from mutan_jax.data.store import DTYPE, FeatureStore, is_list_of_regions
from mutan_jax.data.text import Vocabulary
from mutan_jax.errors import UserError
from mutan_jax.fusion import FUSIONS
from mutan_jax.models import ENCODERS, MATCHERS, Normalization, VqaModel
from mutan_jax.training.step import Variables

_MOST_ROWS_PER_DEVICE = 512


def make_model(config: ConfigDict, words: int, answers: int = 0, padded: bool = False) -> Any:
    """Builds a config's `VqaModel` or `Matcher`, for `words` word ids (padding's included) and `answers` classes.

    With `padded`, regions that are all zeros are absent.
    """

    def module(section: ConfigDict, kinds: Mapping[str, Any], **given: Any) -> Any:
        fields = section.to_dict()
        kind = kinds[fields.pop("kind")]
        taken = {field.name for field in dataclasses.fields(kind)}  # A user's module need not take all.
        return kind(
            **fields, **{name: value for name, value in (given | {"dtype": config.dtype}).items() if name in taken}
        )

    model, encoder = config.model, module(config.model.encoder, ENCODERS, words=words)
    normalization = Normalization(config.features.sqrt, config.features.standardize, config.features.unit_length)
    if config.task == "retrieval":
        if model.matcher.kind == "mcnn":
            parts = {"words": words, "max_words": config.text.max_words}
        else:
            parts = {"encoder": encoder, "fusion": module(model.fusion, FUSIONS, outputs=1)}
        return module(model.matcher, MATCHERS, normalization=normalization, padded=padded, **parts)
    if answers < 1:
        raise ValueError("A VQA model needs the number of its answers.")
    return VqaModel(
        encoder=encoder,
        fusion=module(model.fusion, FUSIONS, outputs=answers, v_parts=max(1, model.glimpses)),
        attention=module(model.attention, FUSIONS, outputs=model.glimpses) if model.glimpses else None,
        normalization=normalization,
        blind=config.features.blind,
        dtype=config.dtype,
        padded=padded,
    )


def feature_kind(config: ConfigDict) -> str:
    if config.task == "retrieval":
        return "pooled" if config.model.matcher.get("pooling", "features") == "features" else "grid"
    return "grid" if config.model.glimpses else "pooled"


@dataclasses.dataclass(frozen=True)
class Inputs:
    """Questions or captions as a model reads them."""

    tokens: np.ndarray
    feature_rows: np.ndarray
    store: Features

    @classmethod
    def joined(cls, parts: Sequence[Inputs]) -> Inputs:
        if len(parts) == 1:
            return parts[0]
        store, width = JoinedFeatures([part.store for part in parts]), max(part.tokens.shape[1] for part in parts)
        tokens = [np.pad(part.tokens, [(0, 0), (0, width - part.tokens.shape[1])]) for part in parts]
        rows = [store.rows_of(index, part.feature_rows) for index, part in enumerate(parts)]
        return cls(np.concatenate(tokens), np.concatenate(rows), store)

    def take(self, rows: np.ndarray | slice, gather: Gather | None = None) -> dict[str, np.ndarray]:
        return {"tokens": self.tokens[rows], "features": (gather or self.store.gather)(self.feature_rows[rows])}


class Blueprint:
    """`shape` and `origin` are those of the run's features."""

    def __init__(
        self, config: ConfigDict, vocabulary: Vocabulary, shape: tuple[int, ...], origin: dict[str, Any]
    ) -> None:
        self.config, self.vocabulary, self.shape, self.origin = config, vocabulary, shape, origin
        self.model = make_model(config, len(vocabulary.words) + 1, len(vocabulary.answers), is_list_of_regions(shape))

    def init(self, key: Key[Array, ""]) -> Variables:
        return self.model.init(key, np.ones((1, 1), np.int32), np.zeros((1, *self.shape), DTYPE))

    def template(self) -> Variables:
        return jax.eval_shape(self.init, jax.random.key(0))

    def rows_at_once(self) -> int:
        """Returns how many examples a host uses the model on at a time, which may be trained on far more devices."""
        trained_on = math.ceil(self.config.batch_size / self.config.accumulation / jax.process_count())
        return min(trained_on, _MOST_ROWS_PER_DEVICE * jax.local_device_count())

    def inputs(self, split: pa.Table, store: FeatureStore) -> Inputs:
        rows, sentences = self.feature_rows(split, store), split[TEXT_COLUMN[self.config.task]].to_pylist()
        return Inputs(self.vocabulary.encode(sentences, self.config.text.max_words), rows, store)

    def feature_rows(self, split: pa.Table, store: FeatureStore) -> np.ndarray:
        """Finds each example's image in a store, which must hold features like those of training."""
        if not same_origin(store.origin, self.origin):
            label = "imported" in store.origin and self.origin.get("imported")
            advice = f" If both were made alike, import these anew with --origin {label}." if label else ""
            raise UserError(
                f"{store.folder} holds features from {describe(store.origin)}, "
                f"but the model was trained on {describe(self.origin)}.{advice}"
            )
        if store.shape != self.shape and not (self.model.padded and store.shape[1:] == self.shape[1:]):
            raise UserError(f"{store.folder} holds features of shape {store.shape}, but the model takes {self.shape}.")
        text = TEXT_COLUMN[self.config.task]
        rows = pc.index_in(split["image"], pa.array(store.images, pa.string()))
        if rows.null_count:
            first = split.filter(rows.is_null()).slice(0, 1).to_pylist()[0]
            raise UserError(
                f"{store.folder} has no features for {first['image']}, the image of {text} {first[f'{text}_id']} "
                f"({rows.null_count:,} {text}s lack theirs). Delete that folder, and extract or import them again."
            )
        return rows.to_numpy()
