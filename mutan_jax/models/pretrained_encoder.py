"""A published text tower as an encoder: frozen, or with its last layers fine-tuned."""

from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, PyTree, Shaped

from mutan_jax.errors import UserError
from mutan_jax.models.encoder import Encoder
from mutan_jax.models.normalization import Normalization
from mutan_jax.models.towers import TextTower
from mutan_jax.nn.dropout import Keys
from mutan_jax.nn.fields import Count, Positive

_AFTER_THE_BLOCKS = "output_norm", "projection"


class PretrainedEncoder(Encoder, kw_only=True):
    """Takes the tower's tokens. While it is frozen it also takes its embeddings, and then holds none of its weights.

    The published weights are `constants`. The parameters are offsets from them, which start at 0, so weight decay
    pulls a layer back to what was published. The output is standardised by statistics of the training split.

    Attributes:
        train_layers: how many of the last blocks learn, with the norm and the projection that follow them.
        rate: scales the offsets. Under Adam, those layers learn at this share of the learning rate.
    """

    SETTINGS: ClassVar[dict[str, Any]] = {"name": "google/siglip-base-patch16-224"}

    tower: TextTower
    train_layers: Count = 0
    rate: Positive = 0.02
    dtype: DTypeLike = jnp.float32

    def __post_init__(self) -> None:
        if self.train_layers > self.tower.depth:
            raise UserError(f"The text tower has {self.tower.depth} layers, so train_layers cannot be more.")
        super().__post_init__()

    def setup(self) -> None:
        self.normalization = Normalization(standardize=True)

    def __call__(self, tokens: Shaped[Array, "batch t"], keys: Keys = None) -> Float[Array, "batch size"]:
        return self.standardized(self.embed(tokens))

    def encode_words(self, tokens: Int[Array, "batch t"], keys: Keys = None) -> Float[Array, "batch t size"]:
        return self.standardized(self.embed(tokens, pooled=False))

    def standardized(self, embeddings: Float[Array, "... size"]) -> Float[Array, "... size"]:
        return self.normalization(embeddings).astype(self.dtype)

    @nn.compact
    def embed(self, tokens: Shaped[Array, "batch t"], pooled: bool = True) -> Float[Array, "batch *t size"]:
        """Returns the tower's own output."""
        if jnp.issubdtype(tokens.dtype, jnp.floating):
            if self.train_layers or not pooled:
                raise ValueError("This model runs its tower, so it takes tokens and not embeddings.")
            return jnp.asarray(tokens, jnp.float32)
        tower = self.tower.clone(parent=None, name=None, dtype=self.dtype)
        weights = self.variable("constants", "published", lambda: self._random_weights(tower)).value
        if self.train_layers:
            trained = *(f"block{tower.depth - 1 - back}" for back in range(self.train_layers)), *_AFTER_THE_BLOCKS
            starts = {name: weights[name] for name in trained if name in weights}
            offsets = self.param("offsets", lambda _: jax.tree.map(jnp.zeros_like, starts))
            weights = {**weights, **jax.tree.map(lambda start, offset: start + self.rate * offset, starts, offsets)}
        return jnp.asarray(tower.apply({"params": weights}, tokens, pooled))

    @nn.nowrap
    def _random_weights(self, tower: TextTower) -> PyTree:
        return tower.init(self.make_rng("params"), jnp.ones((1, 1), jnp.int32))["params"]
