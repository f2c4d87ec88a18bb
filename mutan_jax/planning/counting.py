"""Counting what one device does in a traced program.

XLA counts the body of a loop once, and how often the GRU's loops run depends on the words. So this follows the
program with real values for its small integer arrays, and none for the rest.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jax.extend import core

_MOST_KNOWN_VALUES = 2**20
_SUBLANES = 8
# How often each sends a device's whole array, less its own part, around a ring.
_RING_PASSES = {"psum": 2, "pmax": 2, "all_gather": 1, "reduce_scatter": 1}

type Values = list[Any]  # None where unknown.


@dataclasses.dataclass
class Counter:
    """Arithmetic is that of the matmuls, and memory traffic that of matmuls, gathers and scatters."""

    devices: int
    matrix_unit: int = 0
    flops: float = 0  # At the rate of bfloat16.
    float32_flops: float = 0
    sent_bytes: float = 0
    memory_bytes: float = 0

    def follow(self, jaxpr: Any, arguments: Values) -> Values:
        known = dict(zip(jaxpr.invars, arguments, strict=True)) | dict(zip(jaxpr.constvars, jaxpr.consts, strict=False))

        def read(variables: Sequence[Any]) -> Values:
            return [each.val if isinstance(each, core.Literal) else known.get(each) for each in variables]

        for equation in jaxpr.eqns:
            known.update(zip(equation.outvars, self._apply(equation, read(equation.invars)), strict=False))
        return read(jaxpr.outvars)

    def _apply(self, equation: Any, inputs: Values) -> Values:
        name, params = equation.primitive.name, equation.params
        if name == "while":
            return self._while(params, inputs)
        if name == "cond":
            branch = -1 if inputs[0] is None else int(inputs[0])
            return self.follow(params["branches"][branch], inputs[1:])
        if name == "scan":  # No loop of ours depends on what a scan carries.
            for _ in range(params["length"]):
                self.follow(params["jaxpr"], [None] * len(inputs))
            return []
        if inner := params.get("jaxpr", params.get("call_jaxpr")):
            return self.follow(inner, inputs)
        self._count(equation)
        results = [each.aval for each in equation.outvars]
        wanted = all(each.size <= _MOST_KNOWN_VALUES and each.dtype in (bool, np.int32) for each in results)
        if name in (*_RING_PASSES, "axis_index") or not wanted or any(each is None for each in inputs):
            return []
        values = equation.primitive.bind(*inputs, **params)
        return values if equation.primitive.multiple_results else [values]

    def _while(self, params: Mapping[str, Any], inputs: Values) -> Values:
        tests, bodies = params["cond_nconsts"], params["body_nconsts"]
        of_test, of_body, carry = inputs[:tests], inputs[tests : tests + bodies], inputs[tests + bodies :]
        while True:
            (goes_on,) = self.follow(params["cond_jaxpr"], of_test + carry)
            if goes_on is None:
                self.follow(params["body_jaxpr"], of_body + carry)
                return []
            if not goes_on:
                return carry
            carry = self.follow(params["body_jaxpr"], of_body + carry)

    def _count(self, equation: Any) -> None:
        name = equation.primitive.name
        operands, results = ([_bytes(each.aval) for each in side] for side in (equation.invars, equation.outvars))
        if name in _RING_PASSES:
            self.sent_bytes += _RING_PASSES[name] * max(sum(operands), sum(results)) * (1 - 1 / self.devices)
        elif name == "gather":
            self.memory_bytes += 2 * sum(results)
        elif name.startswith("scatter"):
            self.memory_bytes += 2 * operands[-1]
        elif name == "dot_general":
            self.memory_bytes += sum(operands + results)
            self._count_matmul(equation)

    def _count_matmul(self, equation: Any) -> None:
        (contracted, _), (batched, _) = equation.params["dimension_numbers"]
        left, right = (each.aval for each in equation.invars)
        inner, batch = (math.prod(left.shape[axis] for axis in axes) for axes in (contracted, batched))
        rows, columns = (each.size // (inner * batch) for each in (left, right))
        entries = rows * inner * columns
        if self.matrix_unit and inner > 1:  # With nothing to sum, the matrix unit is not used.
            unit = self.matrix_unit
            outer = min(_up(a, _SUBLANES) * _up(b, unit) for a, b in [(rows, columns), (columns, rows)])
            entries = outer * _up(inner, unit)
        if equation.params["precision"] and left.dtype == np.float32:
            self.float32_flops += 2 * batch * entries
        else:
            self.flops += 2 * batch * entries


def _bytes(aval: Any) -> int:
    return aval.size * aval.dtype.itemsize


def _up(size: int, step: int) -> int:
    return size + -size % step
