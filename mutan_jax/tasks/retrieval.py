"""Training a matcher: its vocabulary, batches, loss and validation."""

import logging
from collections.abc import Mapping

import numpy as np
from jaxtyping import Array, Key
from ml_collections import ConfigDict

from mutan_jax.data.dataset import Dataset
from mutan_jax.data.joined import Gather
from mutan_jax.data.learnt import Learnt, distinct, fingerprints, joined, validation_split
from mutan_jax.data.sampler import batch_rows
from mutan_jax.data.store import FeatureStore
from mutan_jax.data.text import Vocabulary
from mutan_jax.errors import UserError
from mutan_jax.metrics.ranking import DIRECTIONS, recall_sum
from mutan_jax.tasks.blueprint import feature_kind
from mutan_jax.tasks.ranking import Member, recall_among
from mutan_jax.tasks.retriever import Retriever
from mutan_jax.tasks.start import starting_variables, starting_words
from mutan_jax.tasks.transfer import Earlier
from mutan_jax.training.step import Variables

logger = logging.getLogger(__name__)


class RetrievalTask:
    """An example is a caption with its image. Without a `vocabulary`, fits one to the training split alone."""

    accumulates_itself = validates = True

    def __init__(
        self,
        config: ConfigDict,
        dataset: Dataset,
        vocabulary: Vocabulary | None = None,
        earlier: Earlier | None = None,
        inherited: Learnt | None = None,
    ) -> None:
        if config.batch_size < 2:
            raise UserError("Negatives come from the batch, so batch_size must be at least 2.")
        self._config, self._earlier = config, earlier
        train = dataset.split("train")
        store = FeatureStore(dataset.features_folder, feature_kind(config))
        self.examples = len(train)
        vocabulary = vocabulary or Vocabulary(starting_words(config, train["caption"].to_pylist(), earlier))
        self.blueprint = Retriever(config, vocabulary, store.shape, store.origin)
        self._train = self.blueprint.inputs(train, store)
        self.photos = {dataset.digests["train"]: fingerprints(dataset, store, dataset.images("train"))}
        self.learnt = joined(inherited or {}, {key: distinct(photos) for key, photos in self.photos.items()})
        self._val_split = validation_split(dataset, store, self.learnt, (), "Prepare a val split of other photos.")
        self._val = self.blueprint.inputs(self._val_split.examples, store)
        self.store, self.images = self._train.store, np.unique(self._train.feature_rows)
        counts = self.examples, len(self.images), len(vocabulary.words) - 1
        if counts[1] < 2:
            raise UserError(f"The training captions of {dataset.folder} are all of one image, so none has a negative.")
        logger.info("%s training captions of %s images; %s words are known", *(f"{n:,}" for n in counts))

    def init(self, key: Key[Array, ""]) -> Variables:
        return starting_variables(self.blueprint, self._train, key, self._earlier)

    def template(self) -> Variables:
        return self.blueprint.template()

    def batch(
        self, step: int, places: np.ndarray | slice = slice(None), gather: Gather | None = None
    ) -> dict[str, np.ndarray]:
        rows = batch_rows(self._config.seed, step, self._config.batch_size, self.examples)[places]
        return self._train.take(rows, gather) | {"images": self._train.feature_rows[rows]}

    def loss(self, variables: Variables, batch: Mapping[str, Array], keys: Key[Array, "batch"]) -> dict[str, Array]:
        return self.blueprint.loss(variables, batch, keys)

    def validate(self, variables: Variables) -> dict[str, float]:
        member, images = Member(self.blueprint, variables, self._val), slice(self._config.val_images or None)
        recall = self._val_split.report(lambda captions: recall_among([member.on(captions)], images))
        line = {"recall_sum": recall_sum(recall)} | {f"{way}_r1": recall[way]["r1"] for way in DIRECTIONS}
        if unseen := recall.get("unseen"):
            line |= {"unseen_count": unseen["count"]} | (
                {"unseen_recall_sum": recall_sum(unseen)} if unseen["count"] else {}
            )
        return line
