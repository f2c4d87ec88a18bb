"""Dropout that belongs to an example and not to its place in a batch.

Modules take `keys`, one random key per example. An example's masks follow from its key and the site alone, so sorting,
sharding or splitting a batch never changes the model. Without `keys`, masks are drawn from Flax's "dropout" rng, and
without that there is no dropout.
"""

import math
import zlib

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Key

Keys = Key[Array, "batch"] | None

_WIDTHS = (1, 2, 4, 8, 16)


def keep_mask(key: Key[Array, ""], rate: float, shape: tuple[int, ...]) -> Bool[Array, "..."]:
    """Draws only as many bits per value as the rate needs: one for 0.5, two for 0.25, and 16 at most."""
    width, threshold = _fraction(rate)
    shifts = np.arange(0, 32, width, dtype=np.uint32)
    *leading, last = shape
    words = jax.random.bits(key, (*leading, math.ceil(last / len(shifts)), 1), jnp.uint32)
    draws = (words >> shifts) & (2**width - 1)
    return draws.reshape(*leading, -1)[..., :last] >= threshold


def keep_probability(rate: float) -> float:
    width, threshold = _fraction(rate)
    return 1 - threshold / 2**width


def _fraction(rate: float) -> tuple[int, int]:
    """Writes the rate as threshold / 2**width."""
    if not 0 <= rate < 1:
        raise ValueError(f"A dropout rate must be at least 0 and below 1, not {rate}.")
    width = next((width for width in _WIDTHS if (rate * 2**width) % 1 == 0), _WIDTHS[-1])
    return width, min(round(rate * 2**width), 2**width - 1)


def dropout_is_on(module: nn.Module, keys: Keys) -> bool:
    """The rng does not count in `init`: with dropout, a fusion draws its parameters in another order."""
    return keys is not None or (module.has_rng("dropout") and not module.is_initializing())


class Dropout(nn.Module):
    """Inverted dropout over `x`, whose first axis has one key per row. The site is the module's path in the model."""

    rate: float

    def __call__(self, x: Float[Array, "batch ..."], keys: Keys = None) -> Float[Array, "batch ..."]:
        return apply_dropout(x, self.site_keys(x, keys), self.rate)

    @nn.nowrap
    def site_keys(self, x: Float[Array, "batch ..."], keys: Keys) -> Keys:
        return site_keys(self, self.rate, x, keys)


def site_keys(module: nn.Module, rate: float, x: Float[Array, "batch ..."], keys: Keys) -> Keys:
    if rate == 0 or not dropout_is_on(module, keys):
        return None
    if keys is None:
        return jax.random.split(typed(module.make_rng("dropout")), len(x))
    if (keys := typed(keys)).shape != x.shape[:1]:
        raise ValueError(f"Dropout needs one key per row, {x.shape[:1]}, not {keys.shape}: use jax.random.split.")
    return jax.vmap(jax.random.fold_in, (0, None))(keys, np.uint32(zlib.crc32("/".join(module.path).encode())))


def typed(keys: Array) -> Key[Array, "..."]:
    """Also takes those of `jax.random.PRNGKey`, which are plain arrays."""
    return keys if jnp.issubdtype(keys.dtype, jax.dtypes.prng_key) else jax.random.wrap_key_data(keys)


def apply_dropout(x: Float[Array, "batch ..."], site_keys: Keys, rate: float) -> Float[Array, "batch ..."]:
    if site_keys is None:
        return x
    kept = jax.vmap(lambda key: keep_mask(key, rate, x.shape[1:] or (1,)))(site_keys)
    return x / keep_probability(rate) * kept.reshape(x.shape)
