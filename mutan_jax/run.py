"""A trained run as an object. None of this needs TensorFlow."""

import dataclasses
import functools
import math
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pyarrow as pa
from jaxtyping import Float

from mutan_jax.data.dataset import Dataset
from mutan_jax.data.store import FeatureStore, to_half
from mutan_jax.data.text import tokenize
from mutan_jax.errors import UserError
from mutan_jax.features.extract import Extractor
from mutan_jax.features.photos import Photo
from mutan_jax.files import PathLike, write_json
from mutan_jax.run_folder import RunRecord
from mutan_jax.tasks.answerer import feature_kind
from mutan_jax.tasks.scoring import score_split
from mutan_jax.training.checkpoints import Checkpoint


@dataclasses.dataclass(frozen=True)
class Answer:
    answer: str
    probabilities: dict[str, float]  # Of the likeliest answers, in falling order.
    unknown_words: list[str]
    attention: Float[np.ndarray, "glimpses rows columns"] | None  # Over the photo's centre square.


class Run:
    """A run folder, with the weights that did best on validation (the latest ones, before any validation).

    `model` and `variables` are plain Flax: `run.model.apply(run.variables, tokens, features)`.
    """

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder)
        record = RunRecord.read(self.folder)
        self._answerer, self._data = record.answerer, record.data
        self.config, self.vocabulary, self.model = (
            self._answerer.config,
            self._answerer.vocabulary,
            self._answerer.model,
        )
        checkpoint = next((saved for name in ("best", "latest") if (saved := Checkpoint(self.folder, name)).step), None)
        if checkpoint is None:
            raise UserError(f"{self.folder} has no checkpoint yet.")
        self.step = checkpoint.step
        self.variables = checkpoint.restore({"variables": self._answerer.template()})["variables"]
        self._apply = jax.jit(self._answerer.apply)

    def ask(self, image: Photo | np.ndarray | jax.Array, question: str, top: int = 5) -> Answer:
        """Answers a question about a photo (a file or a Pillow image), or about its features (an array)."""
        words = tokenize(question)[: self.config.text.max_words]
        if not words:
            raise UserError(f"The question {question!r} has no words.")
        tokens = self.vocabulary.encode([question], self.config.text.max_words)
        tokens = np.pad(tokens, [(0, 0), (0, self.config.text.max_words - len(words))])  # One compiled shape for all.
        output = jax.device_get(self._apply(self.variables, {"tokens": tokens, "features": self._features(image)}))
        probabilities = np.asarray(jax.nn.softmax(output.logits[0]))
        likeliest = np.argsort(-output.logits[0], kind="stable")
        return Answer(
            answer=self.vocabulary.answers[likeliest[0]],
            probabilities={self.vocabulary.answers[index]: float(probabilities[index]) for index in likeliest[:top]},
            unknown_words=[word for word in words if word not in self.vocabulary.word_ids],
            attention=None if output.attention is None else output.attention.reshape(-1, *self._answerer.shape[:-1]),
        )

    def evaluate(self, data: PathLike | None = None, split: str = "val", rules: str | None = None) -> dict[str, Any]:
        """Returns the accuracy over every question of a split. `data` and `rules` default to those of training."""
        dataset = self._dataset(data)
        questions = dataset.split(split)
        if not questions["answers"][0].as_py():
            raise UserError(
                f"The {split} split of {dataset.folder} has no answers. `mutan predict` writes a file to submit."
            )
        return score_split(
            self._answers(dataset, questions), questions, dataset.metric, str(rules or self.config.answers.rules)
        )

    def predict(
        self, data: PathLike | None = None, split: str = "test", out: PathLike | None = None
    ) -> list[dict[str, Any]]:
        """Returns the answer to every question of a split in the official results format, and writes it to `out`."""
        dataset = self._dataset(data)
        questions = dataset.split(split)
        pairs = zip(questions["question_id"].to_pylist(), self._answers(dataset, questions), strict=True)
        results = [{"question_id": question_id, "answer": answer} for question_id, answer in pairs]
        if out is not None:
            write_json(Path(out), results, indent=None)
        return results

    def _dataset(self, data: PathLike | None) -> Dataset:
        if data is None and not self._data.exists():
            raise UserError(
                f"{self.folder} was trained on {self._data}, which is no longer there. Give it with --data."
            )
        return Dataset(data or self._data)

    def _answers(self, dataset: Dataset, questions: pa.Table) -> list[str]:
        store = FeatureStore(dataset.features_folder, feature_kind(self.config))
        return self._answerer.predict(self.variables, self._answerer.inputs(questions, store))

    def _features(self, image: Photo | np.ndarray | jax.Array) -> np.ndarray:
        """Returns a batch of one, rounded as the features of training were."""
        if not isinstance(image, np.ndarray | jax.Array):
            return to_half(next(self._extractor([image]))[feature_kind(self.config)], [str(image)])
        *grid, channels = shape = self._answerer.shape
        if image.shape not in (shape, (math.prod(grid), channels)):
            raise UserError(f"The features have the shape {image.shape}, but the model of {self.folder} takes {shape}.")
        return to_half(np.reshape(image, (1, *shape)), ["the array given"])

    @functools.cached_property
    def _extractor(self) -> Extractor:
        return Extractor.repeating(self._answerer.origin, feature_kind(self.config))


def load(folder: PathLike) -> Run:
    """Opens a run folder."""
    return Run(folder)
