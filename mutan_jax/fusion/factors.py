"""What an equation's factor may be besides free and normal: masked, fixed, or started in a way of its own."""

import ast
import dataclasses
import operator
import re
import zlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from mutan_jax.errors import UserError, unknown

type Mask = str | Callable[..., ArrayLike] | ArrayLike
type Init = str | nn.initializers.Initializer

_OPERATORS: dict[type, Callable[..., Any]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.USub: operator.neg},
    **{ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod},
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le},
    **{ast.Gt: operator.gt, ast.GtE: operator.ge},
    **{ast.And: np.logical_and, ast.Or: np.logical_or, ast.Not: np.logical_not},
}
_LONGEST_CONDITION = 300


def _diagonal(_: Any, shape: tuple[int, ...], dtype: Any = jnp.float32) -> Any:
    return jnp.zeros(shape, dtype).at[(np.arange(min(shape)),) * len(shape)].set(1)


_INITS: dict[str, Callable[..., nn.initializers.Initializer]] = {
    "normal": nn.initializers.normal,
    "constant": nn.initializers.constant,
    "orthogonal": nn.initializers.orthogonal,
    "zeros": nn.initializers.zeros_init,
    "ones": nn.initializers.ones_init,
    "identity": lambda: _diagonal,
}


@dataclasses.dataclass(frozen=True)
class _Pattern:
    """An array as a field of a module, which must be hashable."""

    bits: bytes = dataclasses.field(repr=False)
    shape: tuple[int, ...]

    def __call__(self, **_: np.ndarray) -> np.ndarray:
        return np.frombuffer(self.bits, bool).reshape(self.shape)


def by_factor(given: str | Mapping[str, Any], factors: Iterable[str]) -> dict[str, Any]:
    """Reads `NAME: VALUE; NAME: VALUE`, or a mapping."""
    if isinstance(given, str):
        items = [item.partition(":") for item in given.split(";") if item.strip()]
        if not all(value.strip() for _, _, value in items) or len({name.strip() for name, *_ in items}) < len(items):
            raise UserError(f"Expected `NAME: VALUE`, once for a factor and with `;` between them, not {given!r}.")
        given = {name.strip(): value.strip() for name, _, value in items}
    for name in given.keys() - set(factors):
        raise unknown("factor", name, factors)
    return dict(given)


def hashable_mask(mask: Mask) -> str | Callable[..., ArrayLike]:
    return (
        mask if isinstance(mask, str) or callable(mask) else _Pattern(np.asarray(mask, bool).tobytes(), np.shape(mask))
    )


def pattern(name: str, mask: str | Callable[..., ArrayLike], axes: str, shape: tuple[int, ...]) -> np.ndarray:
    """Returns which entries of a factor are kept. A mask is a condition on their indices, named by the `axes`."""
    indices: dict[str, Any] = dict(zip(axes, np.indices(shape, sparse=True), strict=True))
    try:
        if isinstance(mask, str) and len(mask) > _LONGEST_CONDITION:
            raise ValueError(f"it has over {_LONGEST_CONDITION} characters")
        if isinstance(mask, str) and "random" in mask:
            indices["random"] = np.random.default_rng(zlib.crc32(name.encode())).random(shape, np.float32)
        with np.errstate(all="raise"):
            kept = _value(ast.parse(mask, mode="eval").body, indices) if isinstance(mask, str) else mask(**indices)
        if np.asarray(kept).dtype != bool or not np.any(kept):
            raise ValueError("it must be true or false for each entry, and keep some")
        return np.broadcast_to(kept, shape)
    except (SyntaxError, ValueError, TypeError, ArithmeticError) as error:
        raise UserError(f"The mask of {name}, whose axes are {axes} of {shape}, is wrong: {error}.") from None


def _value(node: ast.AST, indices: Mapping[str, np.ndarray]) -> Any:
    """A stored run holds its conditions, so they are never given to `eval`."""
    match node:
        case ast.Name(name) if name in indices:
            return indices[name]
        case ast.Constant(int(number) | float(number)):
            return number
        case ast.Call(ast.Name("abs"), [operand], []):
            return np.abs(_value(operand, indices))
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_value(operand, indices))
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) | ast.BoolOp(op, [left, right]) if (
            type(op) in _OPERATORS
        ):
            return _OPERATORS[type(op)](_value(left, indices), _value(right, indices))
        case ast.Compare(left, [op, *ops], [middle, *rest]) if ops:
            return _value(ast.Compare(left, [op], [middle]), indices) & _value(ast.Compare(middle, ops, rest), indices)
        case ast.BoolOp(op, [left, *rest]):
            return _value(ast.BoolOp(op, [left, ast.BoolOp(op, rest)]), indices)
    raise ValueError(f"{ast.unparse(node)!r} is no axis, number, comparison, or one of + - * // % abs and or not")


def initializer(init: Init) -> nn.initializers.Initializer:
    """Reads a name with any one number, as in `normal(0.1)`."""
    if not isinstance(init, str):
        return init
    name, _, number = re.sub(r"[\s)]", "", init).partition("(")
    if name not in _INITS:
        raise unknown("initialiser", name, _INITS)
    try:
        return _INITS[name](*map(float, filter(None, [number])))
    except TypeError, ValueError:
        raise UserError(f"Expected normal(DEVIATION), constant(VALUE), or a name alone, not {init!r}.") from None
