"""What the training of every task shares: its vocabulary, its inputs, and its held-out photos."""

import copy
import logging
import types
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa
from jaxtyping import Array, Key

from mutan_jax.aliases import Batch, Report
from mutan_jax.data.dataset import Dataset
from mutan_jax.data.sampler import batch_rows
from mutan_jax.features.fingerprints import distinct, fingerprints
from mutan_jax.features.placement import Placement
from mutan_jax.features.source import Gather
from mutan_jax.runs.budget import within_budget
from mutan_jax.runs.overlap import Learnt, Overlap, ScoredSplit, joined, without_images
from mutan_jax.runs.spec import Inputs, Member, Spec
from mutan_jax.runs.start import starting_variables, starting_vocabulary, with_fitting_max_words
from mutan_jax.runs.transfer import Parent
from mutan_jax.text.tower import PretrainedText
from mutan_jax.text.vocabulary import Vocabulary
from mutan_jax.training.optimizers import rates_by_path, read_rates
from mutan_jax.training.step import Variables

logger = logging.getLogger(__name__)


class Start(NamedTuple):
    """What a run begins from: an earlier run's weights, or its own first part."""

    vocabulary: Vocabulary | None = None  # Without one, it is fitted to what is trained on, and to that alone.
    parent: Parent | None = None
    learnt: Learnt = types.MappingProxyType({})
    literal: bool = False  # See `RunRecord`.
    tower: PretrainedText | None = None  # At the revision that the run began with.


class Training[S: Spec]:
    """Is the loop's `Trainable`. A task's subclass gives its `targets`. Validation is on the first data set."""

    ADVICE: ClassVar[str] = "Prepare a val split of other photos."

    def __init__(self, spec_type: type[S], config: Any, datasets: Sequence[Dataset], start: Start) -> None:
        self._parent = start.parent
        stores = [config.store(dataset) for dataset in datasets]
        tables, answers = self.select(config, datasets, start)
        tables = [without_images(table, store.damaged) for table, store in zip(tables, stores, strict=True)]
        self.table = pa.concat_tables(tables, promote_options="default")  # Only some may have choices.
        self.examples = len(self.table)
        sentences = self.table[config.RECORDS.text].to_pylist()
        vocabulary = start.vocabulary or starting_vocabulary(config, sentences, answers, start.parent)
        if not start.vocabulary and not start.parent:  # Those have settled it.
            config = with_fitting_max_words(config, vocabulary, sentences)
        self.spec = spec_type(config, vocabulary, stores[0].shape, stores[0].origin, start.tower or config.tower())
        self.spec = within_budget(self.spec)
        self.config, self.dataset = self.spec.config, datasets[0]
        self.template, self.loss = self.spec.template, self.spec.loss
        # A model that cannot be built, or a path that it lacks, is refused before anything is written.
        rates_by_path(self.template()["params"], read_rates(config.optimizer.rates))
        self.inputs = Inputs.joined(list(map(self.spec.inputs, tables, stores, strict=True)))
        self.store, self.feature_rows = self.inputs.store, self.inputs.feature_rows
        self.relates_rows = self.spec.RELATES_ROWS

        main, *extras = datasets
        self.photos = {
            main.digests[split]: fingerprints(main, stores[0], main.images(split)) for split in config.trained_splits
        }
        for extra, store, table in zip(extras, stores[1:], tables[1:], strict=True):
            self.photos[extra.digests["train"]] = fingerprints(extra, store, table["image"].unique().to_pylist())
        self.learnt = joined(start.learnt, {key: distinct(photos) for key, photos in self.photos.items()})

        self.validates = "val" not in config.trained_splits
        if self.validates:
            allowed = [extra.digests["train"] for extra in extras if config.keeps_held_out_photos]
            overlap = Overlap.of(main, stores[0], "val", self.learnt, allowed)
            self.val_split = ScoredSplit(main, "val", overlap, self.ADVICE)
            self.val_inputs = self.spec.inputs(self.val_split.examples, stores[0])
            for note in self.val_split.notes():
                logger.warning("In validation. %s", note)
        images = len(np.unique(self.feature_rows))
        known = "" if self.spec.tower else f"; {len(vocabulary.words) - 1:,} words are known"
        logger.info("%s training %ss of %s images%s", f"{self.examples:,}", config.RECORDS.text, f"{images:,}", known)

    @classmethod
    def select(cls, config: Any, datasets: Sequence[Dataset], start: Start) -> tuple[list[pa.Table], list[str]]:
        """Returns the examples to train on from each data set, and the answers that the model can give."""
        return [dataset.split("train") for dataset in datasets], []

    def under(self, config: Any) -> Self:
        """Returns the same training under another seed or learning rate. The two share all that is read or compiled."""
        other = copy.copy(self)
        other.config = config
        return other

    def batch(self, step: int, places: np.ndarray | slice = slice(None), gather: Gather | None = None) -> Batch:
        rows = batch_rows(self.config.seed, step, self.config.batch_size, self.examples)
        targets = {name: array[places] for name, array in self.targets(step, rows).items()}
        return self.inputs.take(rows[places], gather) | targets

    def targets(self, step: int, rows: np.ndarray) -> Batch:
        """Returns what the loss needs besides tokens and features, for these rows of `table`."""
        return {}

    def init(self, key: Key[Array, ""]) -> Variables:
        return starting_variables(self.spec, self.inputs, key, self._parent)

    @property
    def val_feature_rows(self) -> np.ndarray:
        """A task that gives any also gives `hold_validation`."""
        return np.zeros(0, int)

    def hold_validation(self, placement: Placement) -> None:
        raise NotImplementedError

    def validate(self, variables: Variables) -> dict[str, float]:
        report = self.score(Member(self.spec, variables, self.val_inputs))
        line = self.spec.headline(report)
        if "unseen" in report:
            unseen = report["unseen"]
            scores = self.spec.headline(unseen) if unseen["count"] else {}
            line |= {f"unseen_{name}": value for name, value in [*scores.items(), ("count", unseen["count"])]}
        return line

    def score(self, member: Member) -> Report:
        return self.spec.evaluate([member], self.val_split)
