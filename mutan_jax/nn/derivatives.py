"""A fast value and gradient for a function, with its plain definition for every other transformation.

A `custom_vjp` alone would refuse `jvp`, and its loops of run-time length a second `grad`.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax.custom_derivatives import zero_from_primal
from jax.experimental import hijax
from jaxtyping import Array, PyTree


class FastGradient(NamedTuple):
    """Is called as `plain` is. The `inputs` are differentiated, and the `constants` never."""

    plain: Callable[[PyTree, PyTree], Array]  # Of (inputs, constants).
    forward: Callable[[PyTree, PyTree], tuple[Array, PyTree]]  # The same, and a tape.
    backward: Callable[[PyTree, PyTree, PyTree, Array], PyTree]  # Of (inputs, constants, tape, cotangent).

    def __call__(self, inputs: PyTree, constants: PyTree) -> Array:
        return _Primitive(self, inputs, constants)(inputs, constants)


class _Primitive(hijax.HiPrim):
    rules: FastGradient
    lin, linearized = hijax.linearize_from_jvp

    def __init__(self, rules: FastGradient, *arguments: PyTree) -> None:
        self.in_avals, self.params = jax.tree.map(jax.typeof, arguments), {"rules": rules}
        (self.out_aval,) = jax.make_jaxpr(rules.plain)(*arguments).out_avals
        super().__init__()

    def expand(self, inputs: PyTree, constants: PyTree) -> Array:
        return self.rules.forward(inputs, constants)[0]

    def vjp_fwd(self, _: Any, inputs: PyTree, constants: PyTree) -> tuple[Array, PyTree]:
        result, tape = _forward(self.rules, inputs, constants)
        return result, (inputs, constants, tape)

    def vjp_bwd_retval(self, saved: PyTree, cotangent: Array) -> tuple[PyTree, PyTree]:
        return _backward(self.rules, *saved, hijax.instantiate_zeros(cotangent)), _zeros(saved[1])

    def jvp(self, primals: tuple[PyTree, PyTree], tangents: tuple[PyTree, PyTree]) -> tuple[Array, Array]:
        inputs, constants = primals
        tangent = jax.tree.map(lambda _, each: hijax.instantiate_zeros(each), inputs, tangents[0])
        return jax.jvp(lambda inputs: self.rules.plain(inputs, constants), (inputs,), (tangent,))

    def batch(self, axis_data: Any, arguments: PyTree, axes: PyTree) -> tuple[Array, int]:
        """Loops of run-time length would all run as long as the longest, with a select on all that they carry."""
        return hijax.vmap_rule(axis_data, self.rules.plain, axes, 0)(*arguments), 0


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _forward(rules: FastGradient, inputs: PyTree, constants: PyTree) -> tuple[Array, PyTree]:
    return rules.forward(inputs, constants)


@_forward.defjvp
def _forward_jvp(rules: FastGradient, primals: PyTree, tangents: PyTree) -> PyTree:
    """The tape needs no tangent, as that of `_backward` does without it."""
    (inputs, constants), (result, tape) = primals, _forward(rules, *primals)
    _, tangent = jax.jvp(lambda inputs: rules.plain(inputs, constants), (inputs,), tangents[:1])
    return (result, tape), (tangent, _zeros(tape))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _backward(rules: FastGradient, inputs: PyTree, constants: PyTree, tape: PyTree, cotangent: Array) -> PyTree:
    return rules.backward(inputs, constants, tape, cotangent)


@_backward.defjvp
def _backward_jvp(rules: FastGradient, primals: PyTree, tangents: PyTree) -> PyTree:
    def plain(inputs: PyTree, cotangent: Array) -> PyTree:
        return jax.vjp(lambda inputs: rules.plain(inputs, primals[1]), inputs)[1](cotangent)[0]

    return jax.jvp(plain, (primals[0], primals[3]), (tangents[0], tangents[3]))


def _zeros(tree: PyTree) -> PyTree:
    return jax.tree.map(zero_from_primal, tree)
