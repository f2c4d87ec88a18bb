"""The paper's equations for the core tensor, as pure functions. Leading axes of `q` and `v` broadcast.

Axes: q and v are the projected question and image (t_q, t_v), o the fused vector (t_o), r the rank, a the outputs.
Given `readout`, the paper's W_o, a core returns z @ readout, and never forms z where it is cheaper not to.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

from mutan_jax.fusion.contraction import contract


def dense_core(
    q: Float[Array, "... tq"],
    v: Float[Array, "... tv"],
    core: Float[Array, "tq tv to"],
    readout: Float[Array, "to outputs"] | None = None,
) -> Float[Array, "... z"]:
    """Returns z = (T_c x_1 q) x_2 v (Eq. 5)."""
    if readout is None:
        return contract("q,v,qvo->o", q, v, core)
    return contract("q,v,qvo,oa->a", q, v, core, readout)


def rank_core(
    q: Float[Array, "... tq"],
    v: Float[Array, "... tv"],
    m: Float[Array, "tq rank to"],
    n: Float[Array, "tv rank to"],
    readout: Float[Array, "to outputs"] | None = None,
) -> Float[Array, "... z"]:
    """Returns z, the sum of the `rank_terms` (Eq. 9)."""
    if readout is None:
        return contract("q,v,qro,vro->o", q, v, m, n)
    return contract("q,v,qro,vro,oa->a", q, v, m, n, readout)


def rank_terms(
    q: Float[Array, "... tq"],
    v: Float[Array, "... tv"],
    m: Float[Array, "tq rank to"],
    n: Float[Array, "tv rank to"],
) -> Float[Array, "... rank to"]:
    """Returns the terms z_r = (q M_r) * (v N_r) (Eq. 10)."""
    return jnp.einsum("...q,qro->...ro", q, m) * jnp.einsum("...v,vro->...ro", v, n)


def core_of_slices(m: Float[Array, "tq rank to"], n: Float[Array, "tv rank to"]) -> Float[Array, "tq tv to"]:
    """Returns the dense core whose slices have these rank-R factors (Eq. 7)."""
    return jnp.einsum("qro,vro->qvo", m, n)


def identity_core(q: Float[Array, "... t"], v: Float[Array, "... t"]) -> Float[Array, "... t"]:
    """Returns z where the core is the identity, as in MLB (section 3.4.2)."""
    return q * v


def with_one(x: Float[Array, "... t"]) -> Float[Array, "... t_plus_1"]:
    """Appends a constant 1, so that the last row of a factor acts as its bias."""
    return jnp.concatenate([x, jnp.ones_like(x[..., :1])], axis=-1)
