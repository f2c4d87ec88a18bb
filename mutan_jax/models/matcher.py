"""What all models of retrieval share: each side is encoded once, and only then do the two meet."""

import einops
import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from mutan_jax.nn.dropout import Keys
from mutan_jax.nn.foreign import WholeModel
from mutan_jax.nn.precision import at_least_float32


class Matcher(WholeModel, kw_only=True):
    """Scores how well captions describe images. Call a part with `apply(..., method="encode_text")`.

    Attributes:
        normalization: applied to the image features.
        dtype: the type to compute in. Parameters and scores stay in float32.
        padded: take the regions that are all zeros for absent.
    """

    normalization: nn.Module | None = None
    dtype: DTypeLike = jnp.float32
    padded: bool = False

    @property
    def factored(self) -> bool:
        """Whether the encodings are embeddings, whose dot product is the score."""
        return False

    def encode_text(self, tokens: Int[Array, "batch t"], keys: Keys = None) -> Float[Array, "batch ..."]:
        """Does all the work that needs no image."""
        raise NotImplementedError

    def encode_image(self, features: Float[Array, "batch *regions d"], keys: Keys = None) -> Float[Array, "batch ..."]:
        """Does all the work that needs no caption."""
        raise NotImplementedError

    def scores(
        self, text: Float[Array, "captions ..."], image: Float[Array, "#captions images ..."], keys: Keys = None
    ) -> Float[Array, "captions images"]:
        """Scores each caption against images of its own or, where their first axis is 1, all against the same."""
        raise NotImplementedError

    def __call__(
        self, tokens: Int[Array, "captions t"], features: Float[Array, "images *regions d"]
    ) -> Float[Array, "captions images"]:
        """Scores every caption against every image."""
        return self.scores(self.encode_text(tokens), self.encode_image(features)[None])

    @nn.nowrap
    def appearance(self, image: Float[Array, "images ..."]) -> Float[Array, "images k"]:
        """Returns the part of encoded images whose cosine says how alike they look."""
        return image.reshape(len(image), -1)

    def pooled(self, features: Float[Array, "batch *regions d"]) -> Float[Array, "batch d"]:
        regions, _ = einops.pack([at_least_float32(jnp.asarray(features))], "b * d")
        return regions.sum(axis=1) / (
            regions.any(axis=-1).sum(axis=1, keepdims=True).clip(1) if self.padded else regions.shape[1]
        )

    def normalized(self, features: Array) -> Array:
        features = jnp.asarray(features)
        if self.has_variable("constants", "normalization") and not getattr(
            self.normalization, "standardize", self.normalization
        ):
            raise ValueError(f"This {type(self).__name__} has no place for constants/normalization. Use `run.model`.")
        return (features if self.normalization is None else self.normalization(features)).astype(self.dtype)
