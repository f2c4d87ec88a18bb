"""bfloat16: leaving it, for softmaxes, scores and losses, and multiplying in it at full speed."""

import contextlib
import functools
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from mutan_jax.nn.backend import for_cpu


@contextlib.contextmanager
def matmul_precision(dtype: DTypeLike = jnp.float32) -> Iterator[None]:
    """Makes float32 mean float32 in what is traced within: a TPU would round to bfloat16, and a GPU to TF32.

    A precision that the user has given JAX stands. It is also a decorator.
    """
    exact = "highest" if jnp.dtype(dtype) == jnp.float32 else None
    with jax.default_matmul_precision(jax.config.jax_default_matmul_precision or exact):
        yield


def at_least_float32(x: Array) -> Array:
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def matmul(x: Float[Array, "m k"], y: Float[Array, "k n"]) -> Float[Array, "m n"]:
    """Returns `x @ y` as computed in the type of `y`, in float32 at least.

    XLA's CPU has a fast kernel for bfloat16 only with a float32 result and nothing transposed, and with a transposed
    `x` it has none at all. So there no transpose may be folded into the matmul, and its derivatives are in float32.
    """
    x = x.astype(y.dtype)
    if _is_slow_transposed(x):
        return _untransposed_matmul(x, y)
    return jnp.matmul(x, y, preferred_element_type=jnp.promote_types(x.dtype, jnp.float32))


def matmul_transposed(kernel: Float[Array, "n k"]) -> Callable[[Float[Array, "m k"]], Float[Array, "m n"]]:
    """Returns the `matmul` with `kernel.T`, to call in a loop: where it must be transposed, that is done once."""
    if _is_slow_transposed(kernel):
        return functools.partial(matmul, y=_row_by_row(kernel.T))
    return lambda x: matmul(x, kernel.T)


def _is_slow_transposed(x: Array) -> bool:
    return x.dtype == jnp.bfloat16 and for_cpu()


def _row_by_row(x: Array) -> Array:
    """XLA sees through a barrier alone, but not through the reshapes on its two sides."""
    return jax.lax.optimization_barrier(x.ravel()).reshape(x.shape)


@jax.custom_jvp
def _untransposed_matmul(x: Array, y: Array) -> Array:
    return _row_by_row(jnp.matmul(_row_by_row(x), _row_by_row(y), preferred_element_type=jnp.float32))


_untransposed_matmul.defjvps(
    lambda dx, _, x, y: at_least_float32(dx) @ at_least_float32(y),
    lambda dy, _, x, y: at_least_float32(x) @ at_least_float32(dy),
)
