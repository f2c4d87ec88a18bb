"""The one description of a run: its config, and the vocabulary and features that its model was made for."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Array, Key, PyTree

from mutan_jax.aliases import Batch, Origin, Report
from mutan_jax.data.dataset import Dataset
from mutan_jax.errors import UserError
from mutan_jax.features.origins import describe, same_origin
from mutan_jax.features.shards import DTYPE
from mutan_jax.features.source import Features, Gather, JoinedFeatures
from mutan_jax.features.store import FeatureStore, is_list_of_regions, name_of_origin, store_folder
from mutan_jax.fusion.costs import count_flops, count_values
from mutan_jax.models import Encoder
from mutan_jax.nn.backend import jit_for_one_use
from mutan_jax.nn.dropout import Keys
from mutan_jax.nn.foreign import require_stateless
from mutan_jax.nn.precision import matmul_precision
from mutan_jax.parallel import devices
from mutan_jax.runs.overlap import ScoredSplit
from mutan_jax.text.readers import EmbeddingReader, Reader, TokenReader, WordReader
from mutan_jax.text.tower import ROLE, PretrainedText
from mutan_jax.text.vocabulary import Vocabulary
from mutan_jax.training.config import Config
from mutan_jax.training.step import Variables

_MOST_ROWS_PER_DEVICE = 512


class Inputs(NamedTuple):
    """Questions or captions as a model reads them."""

    tokens: np.ndarray  # Ids, or a frozen tower's embeddings.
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

    def take(self, rows: np.ndarray | slice, gather: Gather | None = None) -> Batch:
        return {"tokens": self.tokens[rows], "features": (gather or self.store.gather)(self.feature_rows[rows])}


class Typical(NamedTuple):
    """The sizes of a task's usual data set, which `plan` assumes where it is given none."""

    examples: int
    images: int
    words: int
    lengths: Sequence[int] = (0, 1)  # How many sentences have 0, 1, 2, ... words.
    answers: int = 0
    val_images: int = 0  # Of those that validation would keep on the devices.


class Member(NamedTuple):
    """One model of an ensemble, with a split as it reads it."""

    spec: Any
    variables: Variables
    inputs: Inputs
    name: object = "the model"  # For messages.

    def on(self, rows: np.ndarray) -> Member:
        tokens, feature_rows, store = self.inputs
        return self._replace(inputs=Inputs(tokens[rows], feature_rows[rows], store))


@dataclasses.dataclass(frozen=True, eq=False)
class Spec[C: Config]:
    """All of a run but its weights. A task's subclass says how its model learns and is scored."""

    TITLE: ClassVar[str]
    SCORE: ClassVar[str]  # What the first of the `headline` is called.
    FINDINGS: ClassVar[str] = "Scores"  # What a report calls them.
    RELATES_ROWS: ClassVar[bool] = False  # If so, the loss takes all rows at once and cuts up its own work.
    TYPICAL: ClassVar[Typical] = Typical(100_000, 20_000, 10_000)

    config: C
    vocabulary: Vocabulary
    shape: tuple[int, ...]  # Of one image's features.
    origin: Origin  # Of the features.
    tower: PretrainedText | None = None

    def loss(self, variables: Variables, batch: Batch, keys: Keys, axis_name: str | None = None) -> dict[str, Array]:
        """Is the `LossFunction` of `train_step`. `axis_name` is that over which any devices share the batch."""
        raise NotImplementedError

    def made_up_targets(self, images: np.ndarray) -> Batch:
        """Returns arrays like those of `Training.targets`, for examples about these images."""
        return {}

    def evaluate(self, members: Sequence[Member], split: ScoredSplit) -> Report:
        """Scores one model of this task, or several together. All hosts share the work."""
        raise NotImplementedError

    def evaluate_each(self, members: Sequence[Member], split: ScoredSplit) -> tuple[Report, np.ndarray]:
        """Also returns a score for each example, whose mean is the `main_score`."""
        report = self.evaluate(members, split)
        return report, np.full(len(split.examples), self.main_score(report))

    def types_of(self, examples: pa.Table) -> list[str]:
        """Returns each example's type, where the task has any."""
        return []

    def evaluate_reranked(
        self, members: Sequence[Member], split: ScoredSplit, rerankers: Sequence[Member], top: int | None
    ) -> Report:
        """Is `evaluate`, once the `rerankers` have reordered each query's `top` candidates."""
        raise NotImplementedError

    def require_candidates(self, name: object) -> None:
        """A task that passes this gives `evaluate_reranked`."""
        raise UserError(f"{name} is a {self.config.task} run, which has no candidates to rerank.")

    def headline(self, report: Report) -> dict[str, float]:
        """Picks the scores that validation logs. Models are compared by the first, and higher is better."""
        raise NotImplementedError

    def main_score(self, report: Report) -> float:
        return next(iter(self.headline(report).values()))

    def score_lines(self, report: Report) -> Iterable[str]:
        """Puts a report of `evaluate` in words."""
        return (f"{value:8.2f}  {name}" for name, value in self.headline(report).items())

    def program(self, variables: Variables) -> tuple[Callable[[Array, Array], Array], str]:
        """Returns the function of tokens and features that an export holds, and names for their first axes."""
        return jax.vmap(self.on_one_example(variables)), "batch, batch"

    def on_one_example(self, variables: Variables, method: str = "__call__") -> Callable[..., Any]:
        """Under `vmap`, no module needs to know of an export's symbolic sizes."""
        encoder = getattr(self.model, "encoder", None)
        model = self.model.clone(encoder=encoder.portable()) if isinstance(encoder, Encoder) else self.model

        def apply(*inputs: Array) -> Any:
            outputs = model.apply(jax.tree.map(jnp.asarray, variables), *(x[None] for x in inputs), method=method)
            return jax.tree.map(lambda x: x[0], outputs)

        return apply

    @functools.cached_property
    def model(self) -> Any:
        words, answers = len(self.vocabulary.words) + 1, len(self.vocabulary.answers)
        tower = self.tower.module if self.tower else None
        return self.config.build_model(words, answers, is_list_of_regions(self.shape), tower)

    @functools.cached_property
    def reader(self) -> Reader:
        if self.tower is None:
            return WordReader(self.vocabulary, self.config.text.max_words)
        return (TokenReader if self.config.runs_tower else EmbeddingReader)(self.tower)

    def facts(self) -> dict[str, Any]:
        """Returns what hosts must agree on besides the config and the data."""
        return {"the text tower": self.tower and [self.tower.origin[key] for key in ("weights", "settings")]}

    def with_published(self, variables: Variables) -> Variables:
        """Puts the weights that come from the text tower's checkpoint among new variables."""
        if self.tower and self.config.runs_tower:
            variables["constants"]["encoder"]["published"] = self.tower.params
        return variables

    def compiled(self, function: Callable[[PyTree, PyTree], Any]) -> Callable:
        """Is `devices.data_parallel`, at this model's precision."""
        return devices.data_parallel(matmul_precision(self.config.compute_dtype)(function))

    def init(self, key: Key[Array, ""]) -> Variables:
        if self.config.compares_towers and self.origin:  # A plan's features have none.
            self._require_one_embedding_space()
        variables = self.model.init(key, *self._example)
        require_stateless(variables)
        return variables

    @functools.cached_property
    def compiled_init(self) -> Any:
        return jit_for_one_use(self.init)

    def parameters(self, module: str | None = None) -> int:
        """Counts those that learn in one of the model's modules, or by default in all but the encoder."""
        params = self.template()["params"]
        names = [module] if module else [name for name in params if name != "encoder"]
        masked_out = sum(getattr(getattr(self.model, name, None), "masked_out", 0) for name in names)
        return count_values([params.get(name) for name in names]) - masked_out

    @functools.cached_property
    def flops(self) -> int:
        """Of a forward pass on one example, besides the encoder."""
        (tokens, _), template = self._example, self.template()
        whole = count_flops(functools.partial(self.model.apply, method="__call__"), template, *self._example)
        if not self.config.encoder or "encoder" not in template["params"]:
            return whole
        own = {collection: tree["encoder"] for collection, tree in template.items() if "encoder" in tree}
        return max(0, whole - count_flops(lambda own, ids: self.model.encoder.apply(own, ids, None), own, tokens))

    @property
    def _example(self) -> tuple[np.ndarray, np.ndarray]:
        return self.reader.example(), np.zeros((1, *self.shape), DTYPE)

    def _require_one_embedding_space(self) -> None:
        if self.tower is None or self.config.feature_kind == "grid":
            raise UserError(
                "This model compares texts with features, so it needs model.encoder.kind=pretrained, "
                "and with attention features.aligned=true."
            )
        if self.origin.get("weights") != self.tower.origin["weights"]:
            raise UserError(
                f"This model needs the features of its own text tower's checkpoint, and these are from "
                f"{describe(self.origin)}. Extract them with --backbone {self.tower.origin[ROLE]}."
            )

    def template(self) -> Variables:
        return self.compiled_init.eval_shape(jax.random.key(0))

    def rows_at_once(self) -> int:
        """Returns how many examples a host uses the model on at a time, which may be trained on far more devices."""
        trained_on = math.ceil(self.config.batch_size / self.config.accumulation / jax.process_count())
        return min(trained_on, _MOST_ROWS_PER_DEVICE * jax.local_device_count())

    def store(self, dataset: Dataset) -> FeatureStore:
        """Opens the features that are like those of training, whatever their name is in this data set."""
        name = name_of_origin(dataset, self.origin, self.config.features.name)
        return FeatureStore(store_folder(dataset, name), self.config.feature_kind)

    def inputs(self, split: pa.Table, store: FeatureStore) -> Inputs:
        rows, sentences = self.feature_rows(split, store), split[self.config.RECORDS.text].to_pylist()
        return Inputs(self.reader.read(sentences), rows, store)

    def feature_rows(self, split: pa.Table, store: FeatureStore) -> np.ndarray:
        """Finds each example's image in a store, which must hold features like those of training."""
        if not same_origin(store.origin, self.origin):
            label = "imported" in store.origin and self.origin.get("imported")
            advice = f" If both were made alike, import these anew with --origin {label}." if label else ""
            raise UserError(
                f"{store.folder} holds features from {describe(store.origin)}, "
                f"but the model was trained on {describe(self.origin)}.{advice}"
            )
        if store.shape != self.shape and not (is_list_of_regions(self.shape) and store.shape[1:] == self.shape[1:]):
            raise UserError(f"{store.folder} holds features of shape {store.shape}, but the model takes {self.shape}.")
        text = self.config.RECORDS.text
        rows = pc.index_in(split["image"], pa.array(store.images, pa.string()))
        if rows.null_count:
            first = split.filter(rows.is_null()).slice(0, 1).to_pylist()[0]
            raise UserError(
                f"{store.folder} has no features for {first['image']}, the image of {text} {first[f'{text}_id']} "
                f"({rows.null_count:,} {text}s lack theirs). Delete that folder, and extract or import them again."
            )
        return rows.to_numpy()
