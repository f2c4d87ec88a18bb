"""A task's training on made-up examples and features, with the sizes of its usual data set."""

import math

import jax
import numpy as np

from mutan_jax.aliases import Batch
from mutan_jax.data.sampler import batch_rows
from mutan_jax.features.shards import DTYPE
from mutan_jax.features.source import Gather
from mutan_jax.runs.spec import Inputs, Spec
from mutan_jax.tasks import TASKS
from mutan_jax.text.vocabulary import Vocabulary
from mutan_jax.training.config import Config

_REGIONS, _CHANNELS = {"grid": (14, 14), "aligned": (7, 7), "pooled": ()}, 2048  # The paper's, or SigLIP's.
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
        tower = config.tower()
        channels = tower.module.size if tower and config.compares_towers else _CHANNELS
        self.store = MadeUpFeatures((*_REGIONS[config.feature_kind], channels))
        vocabulary = Vocabulary(list(map(str, range(typical.words))), list(map(str, range(typical.answers))))
        self.spec = spec_type(config, vocabulary, self.store.shape, {}, tower)
        self.template, self.loss, self.relates_rows = self.spec.template, self.spec.loss, self.spec.RELATES_ROWS
        self.init = jax.jit(self.spec.init)

        count, images = (math.ceil(share * size) for size in (typical.examples, typical.images))
        self.feature_rows = random.permutation(images)[random.permutation(count) % images]
        self.val_feature_rows = np.arange(typical.val_images * (share == 1)).repeat(_EXAMPLES_PER_VAL_IMAGE)
        self._inputs = Inputs(_made_up_tokens(self.spec, count, random), self.feature_rows, self.store)

    def batch(self, step: int, places: np.ndarray | slice = slice(None), gather: Gather | None = None) -> Batch:
        config = self.spec.config
        rows = batch_rows(config.seed, step, config.batch_size, len(self.feature_rows))[places]
        return self._inputs.take(rows, gather) | self.spec.made_up_targets(self.feature_rows[rows])


def _made_up_tokens(spec: Spec, count: int, random: np.random.Generator) -> np.ndarray:
    if spec.tower and not spec.config.runs_tower:
        return MadeUpFeatures((spec.tower.module.size,)).gather(np.arange(count))
    shares, words = spec.TYPICAL.lengths, spec.tower.module.words if spec.tower else spec.TYPICAL.words
    lengths = random.choice(len(shares), count, p=np.divide(shares, sum(shares)))
    positions = np.arange(min(int(lengths.max()), spec.reader.max_tokens))
    return random.integers(1, words, (count, len(positions)), np.int32) * (positions < lengths[:, None])
