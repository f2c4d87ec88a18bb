"""Block-superdiagonal cores (Ben-younes et al., 2019): the projections are cut into chunks, each with its own core."""

import einops
import jax.numpy as jnp
from jaxtyping import Array, Float

from mutan_jax.errors import UserError
from mutan_jax.fusion.base import Activation, NormalizedCore, linear_init
from mutan_jax.fusion.contraction import contract
from mutan_jax.fusion.cores import with_one
from mutan_jax.nn.fields import Size


class _Chunked(NormalizedCore, kw_only=True):
    """The first chunks are one entry longer where `chunks` does not divide `size`. Equal ones share one einsum."""

    size: Size = 1600
    chunks: Size = 20
    activation: Activation = "none"

    def input_sizes(self) -> tuple[int, int]:
        return self.size, self.size

    def equal_chunks(self, q: Float[Array, "... c t"], v: Float[Array, "... c t"], suffix: str) -> Array:
        raise NotImplementedError

    def core(self, q: Array, v: Array) -> Array:
        if self.chunks > self.size:
            raise UserError(f"A fusion of size {self.size} cannot be cut into {self.chunks} chunks.")
        length, longer = divmod(self.size, self.chunks)
        cut = longer * (length + 1)
        groups = [("_longer", slice(cut), length + 1)] * bool(longer) + [("", slice(cut, None), length)]
        outputs = []
        for suffix, part, length in groups:
            q_chunks, v_chunks = (einops.rearrange(x[..., part], "... (c t) -> ... c t", t=length) for x in (q, v))
            z = self.normalized(self.equal_chunks(q_chunks, v_chunks, suffix))
            outputs.append(einops.rearrange(z, "... c o -> ... (c o)"))
        return jnp.concatenate(outputs, axis=-1)


class Block(_Chunked, kw_only=True):
    """BLOCK: each chunk's core has slices of rank `rank`, as MUTAN's has."""

    rank: Size = 15

    @property
    def ranks(self) -> int:
        return self.rank

    def equal_chunks(self, q: Array, v: Array, suffix: str) -> Array:
        chunks, length = q.shape[-2:]

        def factor(name: str) -> Array:
            kernel = self.weight(name + suffix, (chunks, length, self.rank, length), linear_init(1, (2, 3), 0))
            return jnp.concatenate([kernel, self.weight(f"{name}_bias{suffix}", kernel[:, 0].shape)[:, None]], axis=1)

        return contract("cq,cv,cqro,cvro->co", with_one(q), with_one(v), self.masked(factor("m"), 2), factor("n"))


class BlockTucker(_Chunked, kw_only=True):
    """Each chunk's core is dense."""

    def equal_chunks(self, q: Array, v: Array, suffix: str) -> Array:
        chunks, length = q.shape[-2:]
        core = self.weight(f"core{suffix}", (chunks, length, length, length), linear_init((1, 2), 3, 0))
        return contract("cq,cv,cqvo->co", q, v, core) + self.weight(f"core_bias{suffix}", (chunks, length))
