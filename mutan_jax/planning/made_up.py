"""A task's training on made-up examples and features, with the sizes of its usual data set."""

import math

import jax
import numpy as np

from mutan_jax.aliases import Batch
from mutan_jax.data.sampler import batch_rows
from mutan_jax.features.shards import DTYPE
from mutan_jax.features.source import Gather
from mutan_jax.runs.spec import Inputs
from mutan_jax.tasks import TASKS
from mutan_jax.text.vocabulary import Vocabulary
from mutan_jax.training.config import Config

GRID = 14, 14, 2048  # The paper's.
_DISTINCT_IMAGES = 61
_EXAMPLES_PER_VAL_IMAGE = 5


class MadeUpFeatures:
    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self._pool = np.random.default_rng(0).random((_DISTINCT_IMAGES, *shape), np.float32).astype(DTYPE)

    def gather(self, rows: np.ndarray) -> np.ndarray:
        return self._pool[rows % len(self._pool)]


class MadeUpTraining:
    """Is a `Trainable` that is never validated. `share` takes only so much of the usual data set."""

    validates = False

    def __init__(self, config: Config, share: float = 1.0) -> None:
        spec_type = TASKS[config.task].spec
        typical, random = spec_type.TYPICAL, np.random.default_rng(0)
        self.store = MadeUpFeatures(GRID if config.feature_kind == "grid" else GRID[-1:])
        vocabulary = Vocabulary(list(map(str, range(typical.words))), list(map(str, range(typical.answers))))
        self.spec = spec_type(config, vocabulary, self.store.shape, {})
        self.template, self.loss, self.relates_rows = self.spec.template, self.spec.loss, self.spec.RELATES_ROWS
        self.init = jax.jit(self.spec.init)

        count, images = (math.ceil(share * size) for size in (typical.examples, typical.images))
        self.feature_rows = random.permutation(images)[random.permutation(count) % images]
        self.val_feature_rows = np.arange(typical.val_images * (share == 1)).repeat(_EXAMPLES_PER_VAL_IMAGE)
        lengths = random.choice(len(typical.lengths), count, p=np.divide(typical.lengths, sum(typical.lengths)))
        positions = np.arange(min(int(lengths.max()), config.text.max_words))
        tokens = random.integers(1, typical.words, (count, len(positions)), np.int32) * (positions < lengths[:, None])
        self._inputs = Inputs(tokens, self.feature_rows, self.store)

    def batch(self, step: int, places: np.ndarray | slice = slice(None), gather: Gather | None = None) -> Batch:
        config = self.spec.config
        rows = batch_rows(config.seed, step, config.batch_size, len(self.feature_rows))[places]
        return self._inputs.take(rows, gather) | self.spec.made_up_targets(self.feature_rows[rows])
