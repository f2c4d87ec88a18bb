"""What all fusions share: the factor matrices around a core (Eq. 4)."""

from collections.abc import Callable
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from mutan_jax.errors import UserError
from mutan_jax.fusion.scaling import power_normalized
from mutan_jax.nn.dropout import Dropout, Keys, apply_dropout, dropout_is_on
from mutan_jax.nn.fields import Rate
from mutan_jax.nn.microbatches import map_in_cache
from mutan_jax.nn.precision import matmul

Activation = Literal["none", "tanh", "relu"]
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {"none": lambda x: x, "tanh": jnp.tanh, "relu": jax.nn.relu}


Axes = int | tuple[int, ...]


def linear_init(in_axis: Axes = 0, out_axis: Axes = -1, batch_axis: Axes = ()) -> nn.initializers.Initializer:
    """Uniform within 1 / sqrt(fan-in), which is where the authors' linear maps start."""
    return nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform", in_axis, out_axis, batch_axis)


class Projection(nn.Module):
    """Dropout, a linear map and an activation. With `parts`, each slice of the input has a map of its own.

    A `size` of 0 is dropout alone.
    """

    size: int
    activation: str
    dropout: float
    dtype: DTypeLike
    parts: int = 1

    @nn.compact
    def __call__(self, x: Float[Array, "... d"], keys: Keys) -> Float[Array, "... size"]:
        x, dropout = jnp.asarray(x), Dropout(self.dropout, name="dropout")
        if not self.size:
            return dropout(x.astype(self.dtype), keys)
        if self.size < self.parts:
            raise UserError(f"A projection of size {self.size} cannot be shared among {self.parts} glimpses.")
        sizes = (self.size // self.parts + (index < self.size % self.parts) for index in range(self.parts))
        maps = [_Linear(x.shape[-1] // self.parts, size, name=f"part{n}")() for n, size in enumerate(sizes)]

        def linear(x: Array, keys: Keys) -> Array:
            parts = jnp.split(
                apply_dropout(x.astype(self.dtype), keys, self.dropout).reshape(-1, x.shape[-1]), self.parts, 1
            )
            outputs = [
                matmul(part, kernel.astype(self.dtype)) + bias for part, (kernel, bias) in zip(parts, maps, strict=True)
            ]
            return jnp.concatenate(outputs, axis=-1).reshape(*x.shape[:-1], self.size)

        # A few images at a time are upcast and get their dropout, so no whole copy of the grid is made.
        arguments = x, dropout.site_keys(x, keys)
        projected = map_in_cache(linear, *arguments) if x.ndim > 2 else linear(*arguments)
        return ACTIVATIONS[self.activation](projected).astype(self.dtype)


class _Linear(nn.Module):
    """The parameters of `nn.Dense`, to use inside a JAX loop."""

    inputs: int
    outputs: int

    @nn.compact
    def __call__(self) -> tuple[Array, Array]:
        kernel = self.param("kernel", linear_init(), (self.inputs, self.outputs), jnp.float32)
        return kernel, self.param("bias", nn.initializers.zeros, (self.outputs,), jnp.float32)


class Fusion(nn.Module, kw_only=True):
    """Projects a question and an image, joins them in a core, and maps the result to `outputs` scores.

    Leading axes broadcast: `q[:, None]` against `v` scores each question's regions, and `q[:, None]` against
    `v[None]` every pair. A subclass gives `input_sizes` and `core`.

    Attributes:
        outputs: the number of answers or glimpses. None returns the fused vector z itself.
        v_parts: the number of glimpses that are concatenated in `v`; each is projected on its own.
        activation: ends each input projection.
        core_activation: follows the core.
        dropout: the rate before each input projection and before the output layer.
        dtype: the type to compute in. Parameters stay in float32.
    """

    outputs: int | None = None
    v_parts: int = 1
    activation: Activation = "tanh"
    core_activation: Activation = "none"
    dropout: Rate = 0.5
    dtype: DTypeLike = jnp.float32

    def input_sizes(self) -> tuple[int, int]:
        """Returns t_q and t_v. An input whose size is given as 0 is not projected."""
        raise NotImplementedError

    def core(self, q: Array, v: Array) -> Array:
        """Returns z from the projected inputs."""
        raise NotImplementedError

    def scores(self, q: Array, v: Array, keys: Keys) -> Array:
        """Returns the outputs from the projected inputs."""
        z = self.activated(self.core(q, v))
        if self.outputs is None:
            return z
        kernel, bias = self.output_layer(z.shape[-1])
        return Dropout(self.dropout, name="dropout")(z, keys) @ kernel + bias

    @property
    def bilinear(self) -> bool:
        """Whether the outputs are affine in each projected input. A subclass whose core is so may say it."""
        return False

    @property
    def ranks(self) -> int:
        """The number of terms z_r that a rank mask can switch off. A subclass that calls `masked` says it."""
        return 0

    def __call__(
        self, q: Float[Array, "... dq"], v: Float[Array, "... dv"], keys: Keys = None
    ) -> Float[Array, "... a"]:
        return self.join(self.project_q(q, keys), self.project_v(v, keys), keys)

    @nn.compact
    def project_q(self, q: Float[Array, "... dq"], keys: Keys = None) -> Float[Array, "... tq"]:
        return Projection(self.input_sizes()[0], self.activation, self.dropout, self.dtype, name="q")(q, keys)

    @nn.compact
    def project_v(self, v: Float[Array, "... dv"], keys: Keys = None) -> Float[Array, "... tv"]:
        size = self.input_sizes()[1]
        return Projection(size, self.activation, self.dropout, self.dtype, self.v_parts, name="v")(v, keys)

    @nn.compact
    def join(self, q: Float[Array, "... tq"], v: Float[Array, "... tv"], keys: Keys = None) -> Float[Array, "... a"]:
        """Is `scores`, in a scope where it and `core` may declare parameters."""
        if self.has_variable("masks", "rank") and not self.ranks:
            raise ValueError(f"This {type(self).__name__} has no ranks, so a rank mask would do nothing.")
        return self.scores(q, v, keys)

    def weight(
        self, name: str, shape: tuple[int, ...], init: nn.initializers.Initializer = nn.initializers.zeros
    ) -> Array:
        """Declares a float32 parameter, and returns it in the type to compute in."""
        return self.param(name, init, shape, jnp.float32).astype(self.dtype)

    def masked(self, factor: Array, axis: int) -> Array:
        """Multiplies a factor along its rank axis by the mask of `with_rank_mask`, if there is one."""
        if not self.has_variable("masks", "rank"):
            return factor
        mask: Array = self.get_variable("masks", "rank")
        if mask.shape != (factor.shape[axis],):
            raise ValueError(f"The rank is {factor.shape[axis]}, and the mask has the shape {mask.shape}.")
        return factor * jnp.expand_dims(mask, range(1, factor.ndim - axis)).astype(factor.dtype)

    def activated(self, z: Array) -> Array:
        return ACTIVATIONS[self.core_activation](z)

    def output_layer(self, core_size: int) -> tuple[Array, Array]:
        assert self.outputs is not None
        kernel = self.weight("output_kernel", (core_size, self.outputs), linear_init())
        return kernel, self.weight("output_bias", (self.outputs,))


class AffineCore(Fusion, kw_only=True):
    """A fusion whose core is affine in each projected input."""

    @property
    def bilinear(self) -> bool:
        return self.core_activation == "none"


class FoldingCore(AffineCore, kw_only=True):
    """One whose core can take the output layer into its own contraction, where nothing stands between the two."""

    def fused_size(self) -> int:
        """Returns t_o."""
        raise NotImplementedError

    def core(self, q: Array, v: Array, readout: Array | None = None) -> Array:
        raise NotImplementedError

    def scores(self, q: Array, v: Array, keys: Keys) -> Array:
        drops = self.dropout > 0 and dropout_is_on(self, keys)
        if self.outputs is None or drops or self.core_activation != "none":
            return super().scores(q, v, keys)
        kernel, bias = self.output_layer(self.fused_size())
        return self.core(q, v, kernel) + bias


class NormalizedCore(AffineCore, kw_only=True):
    """One whose core ends in a signed square root and a scaling to length 1, unless `normalize` is off."""

    normalize: bool = True

    @property
    def bilinear(self) -> bool:
        return super().bilinear and not self.normalize

    def normalized(self, z: Array) -> Array:
        return power_normalized(z) if self.normalize else z
