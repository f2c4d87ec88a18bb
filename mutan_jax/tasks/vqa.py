"""Training a VQA model: its vocabulary, batches, loss and validation."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Array, Key
from ml_collections import ConfigDict

from mutan_jax.config import trained_splits
from mutan_jax.data.classes import AnswerClasses, all_answers
from mutan_jax.data.dataset import Dataset
from mutan_jax.data.extra import held_out_photos
from mutan_jax.data.joined import Gather
from mutan_jax.data.learnt import Learnt, distinct, fingerprints, joined, on_images, validation_split
from mutan_jax.data.sampler import batch_rows, step_generator
from mutan_jax.data.store import FeatureStore
from mutan_jax.data.targets import make_targets
from mutan_jax.data.text import Vocabulary, commonest
from mutan_jax.errors import UserError
from mutan_jax.tasks.answerer import Answerer
from mutan_jax.tasks.blueprint import Inputs, feature_kind
from mutan_jax.tasks.scoring import score_split
from mutan_jax.tasks.start import starting_variables, starting_words
from mutan_jax.tasks.transfer import Earlier
from mutan_jax.training.step import Variables

logger = logging.getLogger(__name__)

_LOGGED = ("accuracy", "count")


class VqaTask:
    """Without a `vocabulary`, fits one to what it trains on, and to that alone. `extras` add no answer class."""

    accumulates_itself = False

    def __init__(
        self,
        config: ConfigDict,
        dataset: Dataset,
        vocabulary: Vocabulary | None = None,
        earlier: Earlier | None = None,
        extras: Sequence[Dataset] = (),
        inherited: Learnt | None = None,
        literal: bool = False,
    ) -> None:
        """`inherited` is what the weights have learnt before. A `literal` run goes by answers' and photos' spelling."""
        self._config, self._earlier, splits = config, earlier, trained_splits(config)
        self.validates = "val" not in splits
        stores = [FeatureStore(each.features_folder, feature_kind(config)) for each in (dataset, *extras)]
        offered = [pa.concat_tables(map(dataset.split, splits))]
        offered += [self._of_extra(extra, dataset, literal) for extra in extras]

        if not literal:
            known = vocabulary or (earlier and earlier.blueprint.vocabulary) or Vocabulary([])
            spelling = AnswerClasses(dataset.metric, [*known.answers, *all_answers(offered[0])])
            offered = list(map(spelling.respelt, offered))
        if vocabulary:
            classes = vocabulary.answers
        else:
            classes = commonest(offered[0]["answer"].to_pylist())[: config.answers.classes]
        tables = [table.filter(pc.is_in(table["answer"], pa.array(classes))) for table in offered]
        train = pa.concat_tables(tables)
        self.examples = len(train)
        vocabulary = vocabulary or Vocabulary(starting_words(config, train["question"].to_pylist(), earlier), classes)
        self.blueprint = Answerer(config, vocabulary, stores[0].shape, stores[0].origin)
        self._train = Inputs.joined([self.blueprint.inputs(*each) for each in zip(tables, stores, strict=True)])
        self.store, self.images = self._train.store, np.unique(self._train.feature_rows)
        self.photos = {
            dataset.digests[split]: fingerprints(dataset, stores[0], dataset.images(split)) for split in splits
        }
        for extra, store, table in zip(extras, stores[1:], tables[1:], strict=True):
            self.photos[extra.digests["train"]] = fingerprints(extra, store, table["image"].unique().to_pylist())
        self.learnt = joined(inherited or {}, {key: distinct(photos) for key, photos in self.photos.items()})
        if self.validates:
            kept = [extra.digests["train"] for extra in extras if config.extra.held_out_photos == "keep"]
            advice = "Prepare a val split of other photos, or add --config.splits=train+val."
            self._val_split = validation_split(dataset, stores[0], self.learnt, kept, advice)
            self._val = self.blueprint.inputs(self._val_split.examples, stores[0])
        given = (answers for part in train.select(["answers"]).to_batches(10_000) for answers in part[0].to_pylist())
        self._targets = make_targets(config.answers.targets, train["answer"].to_pylist(), given, classes)
        logger.info(
            "%s of %s training questions have one of the %s answers; %s words are known",
            *(f"{n:,}" for n in (self.examples, sum(map(len, offered)), len(classes), len(vocabulary.words) - 1)),
        )

    def init(self, key: Key[Array, ""]) -> Variables:
        return starting_variables(self.blueprint, self._train, key, self._earlier)

    def template(self) -> Variables:
        return self.blueprint.template()

    def batch(
        self, step: int, places: np.ndarray | slice = slice(None), gather: Gather | None = None
    ) -> dict[str, np.ndarray]:
        rows = batch_rows(self._config.seed, step, self._config.batch_size, self.examples)
        targets = self._targets.take(rows)
        if self._config.answers.targets == "sampled":
            targets = targets.sample(step_generator(self._config.seed, step))
        return self._train.take(rows[places], gather) | targets.take(places)._asdict()

    def loss(self, variables: Variables, batch: Mapping[str, Array], keys: Key[Array, "batch"]) -> dict[str, Array]:
        return self.blueprint.loss(variables, batch, keys)

    def validate(self, variables: Variables) -> dict[str, float]:
        predictions = self.blueprint.predict(variables, self._val)
        report = score_split(predictions, self._val_split, self._config.answers.rules)
        unseen = {f"unseen_{name}": value for name, value in report.get("unseen", {}).items() if name in _LOGGED}
        return {"accuracy": report["accuracy"]} | unseen

    def _of_extra(self, extra: Dataset, main: Dataset, literal: bool) -> pa.Table:
        if extra.digests.get("train") == main.digests["train"]:
            raise UserError(f"{extra.folder} holds the same training questions as {main.folder}.")
        questions, config = extra.split("train"), self._config
        if config.extra.held_out_photos == "keep":
            return questions
        photos = held_out_photos(extra, main, trained_splits(config), feature_kind(config), by_content=not literal)
        kept = questions.filter(~on_images(questions, photos))
        dropped = f"{len(questions) - len(kept):,}"
        logger.info(
            "Dropped %s questions of %s, on %s photos that are held out", dropped, extra.folder, f"{len(photos):,}"
        )
        return kept
