"""A VQA model with the vocabulary and the features that it was made for."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Array, Key
from ml_collections import ConfigDict
from tqdm import tqdm

from mutan_jax import devices
from mutan_jax.data.store import DTYPE, FeatureStore, describe, same_origin
from mutan_jax.data.text import Vocabulary
from mutan_jax.errors import UserError
from mutan_jax.fusion import FUSIONS
from mutan_jax.models import ENCODERS, Normalization, VqaModel, VqaOutput
from mutan_jax.training.step import Variables


def make_model(config: ConfigDict, words: int, answers: int) -> VqaModel:
    """Builds the model of a config, for `words` word ids (padding's included) and `answers` classes."""

    def module(section: ConfigDict, kinds: Mapping[str, Any], **sizes: int) -> Any:
        fields = section.to_dict()
        return kinds[fields.pop("kind")](**fields, **sizes, dtype=config.dtype)

    glimpses = config.model.glimpses
    return VqaModel(
        encoder=module(config.model.encoder, ENCODERS, words=words),
        fusion=module(config.model.fusion, FUSIONS, outputs=answers, v_parts=max(1, glimpses)),
        attention=module(config.model.attention, FUSIONS, outputs=glimpses) if glimpses else None,
        normalization=Normalization(config.features.sqrt, config.features.standardize, config.features.unit_length),
        blind=config.features.blind,
        dtype=config.dtype,
    )


def feature_kind(config: ConfigDict) -> str:
    return "grid" if config.model.glimpses else "pooled"


@dataclasses.dataclass(frozen=True)
class Inputs:
    """Questions as the model reads them."""

    tokens: np.ndarray
    feature_rows: np.ndarray
    store: FeatureStore

    def take(self, rows: np.ndarray | slice) -> dict[str, np.ndarray]:
        return {"tokens": self.tokens[rows], "features": self.store.gather(self.feature_rows[rows])}


class Answerer:
    """Everything about a VQA run but its weights. `shape` and `origin` are those of its features."""

    def __init__(
        self, config: ConfigDict, vocabulary: Vocabulary, shape: tuple[int, ...], origin: dict[str, Any]
    ) -> None:
        self.config, self.vocabulary, self.shape, self.origin = config, vocabulary, shape, origin
        self.model = make_model(config, len(vocabulary.words) + 1, len(vocabulary.answers))

    def init(self, key: Key[Array, ""]) -> Variables:
        return self.model.init(key, np.ones((1, 1), np.int32), np.zeros((1, *self.shape), DTYPE))

    def template(self) -> Variables:
        return jax.eval_shape(self.init, jax.random.key(0))

    def apply(self, variables: Variables, batch: Mapping[str, Any], keys: Array | None = None) -> VqaOutput:
        return self.model.apply(variables, batch["tokens"], batch["features"], keys=keys)  # type: ignore[return-value]

    def inputs(self, questions: pa.Table, store: FeatureStore) -> Inputs:
        if store.shape != self.shape:
            raise UserError(f"{store.folder} holds features of shape {store.shape}, but the model takes {self.shape}.")
        if not same_origin(store.origin, self.origin):
            raise UserError(
                f"{store.folder} holds features from {describe(store.origin)}, "
                f"but the model was trained on {describe(self.origin)}."
            )
        rows = pc.index_in(questions["image"], pa.array(store.images, pa.string()))
        if rows.null_count:
            first = questions.filter(rows.is_null()).slice(0, 1).to_pylist()[0]
            raise UserError(
                f"{store.folder} has no features for {first['image']}, the image of question {first['question_id']} "
                f"({rows.null_count:,} questions lack theirs). Delete that folder, and run `mutan extract` again."
            )
        tokens = self.vocabulary.encode(questions["question"].to_pylist(), self.config.text.max_words)
        return Inputs(tokens, rows.to_numpy(), store)

    def predict(self, variables: Variables, inputs: Inputs) -> list[str]:
        """Returns the likeliest answer to each question."""
        count = len(inputs.tokens)
        size = min(count, self.config.batch_size)
        starts = tqdm(range(0, count, size), "answer", unit=" batches", leave=False, delay=2, disable=None)
        batches = (inputs.take(slice(start, start + size)) for start in starts)
        choices = np.concatenate(list(devices.map_batches(self._choose, variables, batches, size)))
        return [self.vocabulary.answers[choice] for choice in choices]

    @functools.cached_property
    def _choose(self) -> Any:
        return devices.data_parallel(lambda *args: self.apply(*args).logits.argmax(axis=-1), out=devices.by_row())
