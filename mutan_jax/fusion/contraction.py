"""An einsum between a question and an image, in the order that their shapes make cheapest."""

import string

import jax.numpy as jnp
from jaxtyping import Array, Float


def contract(equation: str, q: Array, v: Array, *factors: Array) -> Float[Array, "..."]:
    """Evaluates an equation over `q`, `v` and `factors`, broadcasting the leading axes of the first two.

    With `...` for those axes, einsum would plan as if one question stood beside each of its 196 regions. Naming each
    leading axis, only where it is really present, lets it see that the question's share of the work is done once.
    """
    inputs, output = equation.split("->")
    q_axes, v_axes, *factor_axes = inputs.split(",")
    q_leading, v_leading = q.shape[: -len(q_axes)], v.shape[: -len(v_axes)]
    leading = jnp.broadcast_shapes(q_leading, v_leading)
    letters = [letter for letter in string.ascii_letters if letter not in equation][: len(leading)]

    def present(shape: tuple[int, ...]) -> str:
        return "".join(name for name, size in zip(letters[::-1], shape[::-1], strict=False) if size != 1)[::-1]

    def squeezed(x: Array, shape: tuple[int, ...]) -> Array:
        return jnp.squeeze(x, [axis for axis, size in enumerate(shape) if size == 1])

    terms = ",".join([present(q_leading) + q_axes, present(v_leading) + v_axes, *factor_axes])
    operands = squeezed(q, q_leading), squeezed(v, v_leading), *factors
    result = jnp.einsum(f"{terms}->{present(leading)}{output}", *operands, optimize="optimal")
    return result.reshape(leading + result.shape[result.ndim - len(output) :])
