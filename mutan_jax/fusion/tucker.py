"""The Tucker family as Flax modules: each declares its core's parameters and calls one function of `cores`."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array

from mutan_jax.fusion import cores
from mutan_jax.fusion.base import Activation, AffineCore, FoldingCore, linear_init
from mutan_jax.nn.fields import Finite, Size


class _LearntCore(FoldingCore, kw_only=True):
    q_size: int
    v_size: int
    core_size: int

    def input_sizes(self) -> tuple[int, int]:
        return self.q_size, self.v_size

    def fused_size(self) -> int:
        return self.core_size


class Mutan(_LearntCore, kw_only=True):
    """MUTAN: a core whose slices have rank `rank` (section 3.3).

    `apply(..., mutable="intermediates")` also returns the terms z_r, as `rank_terms`.

    Attributes:
        n_bias_init: where the biases of the image's factor N start. At 1, training begins with a model of the question
            that the image then modulates, which helps when there are few photos.
    """

    q_size: Size = 360
    v_size: Size = 360
    core_size: Size = 360
    rank: Size = 10
    n_bias_init: Finite = 0.0

    @property
    def ranks(self) -> int:
        return self.rank

    def core(self, q: Array, v: Array, readout: Array | None = None) -> Array:
        m, n = self._factor("m", self.q_size, 0.0), self._factor("n", self.v_size, self.n_bias_init)
        operands = cores.with_one(q), cores.with_one(v), self.masked(m, 1), n
        if self.is_mutable_collection("intermediates"):
            self.sow("intermediates", "rank_terms", cores.rank_terms(*operands))
        return cores.rank_core(*operands, readout)

    def _factor(self, name: str, size: int, bias_init: float) -> Array:
        kernel = self.weight(name, (size, self.rank, self.core_size), linear_init(0, (1, 2)))
        bias = self.weight(f"{name}_bias", kernel.shape[1:], nn.initializers.constant(bias_init))
        return jnp.concatenate([kernel, bias[None]])


class DenseTucker(_LearntCore, kw_only=True):
    """MUTAN_noR: a core with no constraint (section 3.2)."""

    q_size: Size = 160
    v_size: Size = 160
    core_size: Size = 160

    def core(self, q: Array, v: Array, readout: Array | None = None) -> Array:
        core = self.weight("core", (self.q_size, self.v_size, self.core_size), linear_init((0, 1)))
        bias = self.weight("core_bias", (self.core_size,))
        return cores.dense_core(q, v, core, readout) + (bias if readout is None else bias @ readout)


class Mlb(AffineCore, kw_only=True):
    """MLB (Kim et al., 2017): the identity core, so that t_q = t_v = t_o = `size` (section 3.4.2)."""

    size: Size = 1200
    core_activation: Activation = "tanh"

    def input_sizes(self) -> tuple[int, int]:
        return self.size, self.size

    def core(self, q: Array, v: Array) -> Array:
        return cores.identity_core(q, v)


class Identity(Mlb, kw_only=True):
    """The identity core with nothing after it, as in Figure 4."""

    core_activation: Activation = "none"
