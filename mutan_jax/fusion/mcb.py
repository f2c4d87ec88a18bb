"""Multimodal compact bilinear pooling (Fukui et al., 2016; section 3.4.1)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from mutan_jax.fusion.base import NormalizedCore
from mutan_jax.nn.dropout import Keys
from mutan_jax.nn.fields import Size
from mutan_jax.nn.precision import at_least_float32


def count_sketch(
    x: Float[Array, "... d"], hashes: Int[Array, "d"], signs: Float[Array, "d"], size: int
) -> Float[Array, "... size"]:
    """Adds each entry, with its sign, to the place that it hashes to."""
    return jnp.zeros((*x.shape[:-1], size), x.dtype).at[..., hashes].add(x * signs.astype(x.dtype))


def circular_core(q: Float[Array, "... t"], v: Float[Array, "... t"]) -> Float[Array, "... t"]:
    """Returns the circular convolution. Of two count sketches, that is the sketch of the inputs' outer product."""
    spectrum = jnp.fft.rfft(at_least_float32(q)) * jnp.fft.rfft(at_least_float32(v))
    return jnp.fft.irfft(spectrum, q.shape[-1]).astype(q.dtype)


class Mcb(NormalizedCore, kw_only=True):
    """Its projections are count sketches. Their hashes and signs are `constants`: saved, and never trained.

    So no parameter precedes the core, and dropout comes only after it.
    """

    size: Size = 16_000

    def input_sizes(self) -> tuple[int, int]:
        return self.size, self.size

    @nn.compact
    def project_q(self, q: Float[Array, "... dq"], keys: Keys = None) -> Float[Array, "... size"]:
        return self._sketched("q", q)

    @nn.compact
    def project_v(self, v: Float[Array, "... dv"], keys: Keys = None) -> Float[Array, "... size"]:
        return self._sketched("v", v)

    def core(self, q: Array, v: Array) -> Array:
        return self.normalized(circular_core(q, v))

    def _sketched(self, side: str, x: Array) -> Array:
        def drawn(name: str, count: int) -> Array:
            def draw() -> Array:
                return jax.random.randint(self.make_rng("params"), x.shape[-1:], 0, count)

            return self.variable("constants", f"{side}_{name}", draw).value

        signs = 1 - 2 * drawn("negated", 2)
        return count_sketch(jnp.asarray(x, self.dtype), drawn("hashes", self.size), signs, self.size)
