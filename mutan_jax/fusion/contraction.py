"""An einsum between a question and an image, in the order that their shapes make cheapest."""

import string
from collections.abc import Sequence

import jax.numpy as jnp
import opt_einsum
from jaxtyping import Array, Float

Shape = tuple[int, ...]


def contract(equation: str, q: Array, v: Array, *factors: Array) -> Float[Array, "..."]:
    """Evaluates an equation over `q`, `v` and `factors`, broadcasting the leading axes of the first two.

    With `...` for those axes, einsum would plan as if one question stood beside each of its 196 regions. Naming each
    leading axis, only where it is really present, lets it see that the question's share of the work is done once.
    """
    named, q_shape, v_shape, leading = _named(equation, q.shape, v.shape)
    (inputs, output), arrays = named.split("->"), [q.reshape(q_shape), v.reshape(v_shape), *factors]
    terms = list(zip(inputs.split(","), arrays, strict=True))
    for places, step in _steps(named, [array.shape for array in arrays]):
        # What varies with the example goes first, so that both sides' matmuls come out in one layout.
        used = sorted((terms.pop(place) for place in places), key=lambda term: set(term[0]) <= set(equation))
        terms.append(_contracted(used, step.partition("->")[2]))
    result = jnp.einsum(f"{terms[0][0]}->{output}", terms[0][1])
    return result.reshape(leading + result.shape[result.ndim - len(equation.partition("->")[2]) :])


def contraction_order(equation: str, q: Shape, v: Shape, *factors: Shape) -> list[str]:
    """Returns the einsums that `contract` does in turn, for operands of these shapes."""
    named, q, v, _ = _named(equation, q, v)
    return [step for _, step in _steps(named, [q, v, *factors])]


def _steps(equation: str, shapes: Sequence[Shape]) -> list[tuple[tuple[int, ...], str]]:
    """Returns the places of the operands that each step uses up, and its equation."""
    search = opt_einsum.DynamicProgramming("combo-16", search_outer=True)  # Writing a value costs as 16 operations do.
    shapes = [tuple(size if isinstance(size, int) else 64 for size in shape) for shape in shapes]  # Symbolic ones.
    _, plan = opt_einsum.contract_path(equation, *shapes, shapes=True, optimize=search)
    return [(step[0], step[2]) for step in plan.contraction_list]


def _contracted(terms: Sequence[tuple[str, Array]], kept: str) -> tuple[str, Array]:
    """Leaves the `kept` axes in the order in which a matmul makes them, so that nothing is transposed."""
    axes, arrays = zip(*terms, strict=True)
    shared_first = sorted(dict.fromkeys("".join(axes)), key=lambda axis: not all(axis in each for each in axes))
    output = "".join(axis for axis in shared_first if axis in kept)
    if len(axes) == 2 and sorted(axes[0]) == sorted(axes[1]) == sorted(shared_first):  # This is no matmul.
        return output, jnp.einsum(f"{axes[0]}->{output}", arrays[0] * jnp.einsum(f"{axes[1]}->{axes[0]}", arrays[1]))
    return output, jnp.einsum(f"{','.join(axes)}->{output}", *arrays)


def _named(equation: str, q: Shape, v: Shape) -> tuple[str, Shape, Shape, Shape]:
    """Returns the equation with its leading axes, the inputs' shapes without those of size 1, and the leading shape."""
    inputs, output = equation.split("->")
    q_axes, v_axes, *factor_axes = inputs.split(",")
    q_leading, v_leading = q[: -len(q_axes)], v[: -len(v_axes)]
    leading = jnp.broadcast_shapes(q_leading, v_leading)
    letters = [letter for letter in string.ascii_letters if letter not in equation][: len(leading)]

    def present(shape: Shape) -> str:
        return "".join(name for name, size in zip(letters[::-1], shape[::-1], strict=False) if size != 1)[::-1]

    def squeezed(shape: Shape, own_leading: Shape) -> Shape:
        return *(size for size in own_leading if size != 1), *shape[len(own_leading) :]

    terms = ",".join([present(q_leading) + q_axes, present(v_leading) + v_axes, *factor_axes])
    return f"{terms}->{present(leading)}{output}", squeezed(q, q_leading), squeezed(v, v_leading), leading
