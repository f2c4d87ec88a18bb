"""Hubs are photos that fit most captions fairly well, or the reverse, and so win queries that are not theirs."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mutan_jax.fusion.scaling import unit_length

_SHARPNESS = 100  # About the scale of SigLIP's and CLIP's own logits.


class Hubness(nn.Module):
    """The soft maximum of each cosine with a bank of `count` training embeddings (Bogolin et al., 2022).

    The `bank` is among the `constants`. Rows of zeros are absent.
    """

    count: int

    @nn.compact
    def __call__(self, unit: Float[Array, "batch k"]) -> Float[Array, "batch 1"]:
        bank = self.variable("constants", "bank", jnp.zeros, (self.count, unit.shape[-1]), jnp.float16).value
        present = bank.any(axis=1)
        cosines = jnp.einsum("bk,nk->bn", unit, bank.astype(unit.dtype))
        peak = jax.nn.logsumexp(_SHARPNESS * cosines, axis=1, keepdims=True, where=present) / _SHARPNESS
        return jnp.where(present.any(), peak, 0)


def filled_bank(bank: Float[Array, "count k"], embeddings: Float[np.ndarray, "found k"]) -> dict[str, np.ndarray]:
    """Returns the `constants` of a `Hubness`. There may be fewer embeddings than it has rows."""
    units = np.asarray(unit_length(embeddings.astype(np.float32)), np.float16)
    return {"bank": np.pad(units, [(0, len(bank) - len(units)), (0, 0)])}
