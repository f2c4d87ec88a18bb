"""Reading a fusion's equation, such as `q,qro,v,vro->o`, and saying exactly what is wrong with a wrong one."""

import collections
import dataclasses
import math
import re
from collections.abc import Mapping

from mutan_jax.errors import UserError

DEFAULT_SIZE = 360  # Of q, v and o, as in the paper.
MAX_FACTORS = 12
_TERM = re.compile(r"(?:([A-Za-z]\w*)=)?([A-Za-z]+)", re.ASCII)


@dataclasses.dataclass(frozen=True)
class Equation:
    terms: tuple[tuple[str, str], ...]  # The name and the axes of each factor. A name that repeats is one tensor.
    output: str
    sizes: dict[str, int]

    @property
    def factors(self) -> dict[str, str]:
        """The axes of each, as it first stands, by its name."""
        return {name: next(axes for other, axes in self.terms if other == name) for name, _ in self.terms}

    def __str__(self) -> str:
        """Has the inputs first, as `contract` takes them."""
        return f"{','.join(['q', 'v', *(axes for _, axes in self.terms)])}->{self.output}"

    def shape(self, axes: str) -> tuple[int, ...]:
        return tuple(self.sizes[axis] for axis in axes)

    def deviation(self, name: str) -> float:
        """Returns where a factor starts, so that inputs of variance 1 give outputs of variance 1.

        Summing over an axis multiplies the variance by its size. The factors that have the axis share the undoing.
        """
        holders = collections.Counter("".join(axes for _, axes in self.terms))
        summed = (axis for axis in self.factors[name] if axis not in self.output)
        return math.prod(self.sizes[axis] ** (-0.5 / holders[axis]) for axis in summed)


def parse(equation: str, sizes: str | Mapping[str, int] = "") -> Equation:
    """The terms `q` and `v` are the inputs. Any other is a learnt factor: `AXES`, or `NAME=AXES`.

    >>> parse("q, M=qro, v, vro -> o", "r=10").factors
    {'M': 'qro', 'vro': 'vro'}
    """
    try:
        terms, output = _terms(equation)
        parsed = Equation(terms, output, _sizes(read_sizes(sizes), _checked_axes([axes for _, axes in terms], output)))
        for name, axes in terms:
            if (shape := parsed.shape(axes)) != (first := parsed.shape(parsed.factors[name])):
                raise ValueError(f"the factor {name} is shared, but has the shapes {first} and {shape}")
        return parsed
    except ValueError as error:
        raise UserError(f"In the equation {equation!r}, {error}.") from None


def read_sizes(sizes: str | Mapping[str, int]) -> dict[str, str]:
    if not isinstance(sizes, str):
        return {axis: str(size) for axis, size in sizes.items()}
    pairs = [item.partition("=") for item in re.findall(r"[^,\s]+", re.sub(r"\s*=\s*", "=", sizes))]
    found = {axis: size for axis, _, size in pairs}
    if len(found) < len(pairs):
        raise UserError(f"The sizes {sizes!r} name an axis twice.")
    return found


def _terms(equation: str) -> tuple[tuple[tuple[str, str], ...], str]:
    left, *right = "".join(equation.split()).split("->")
    if "..." in equation:
        raise ValueError("leave out '...': the inputs' leading axes always broadcast")
    if len(right) != 1 or not re.fullmatch("[A-Za-z]+", right[0]):
        raise ValueError("there must be one '->', followed by the letters of the output's axes")
    terms, factors = left.split(","), list[tuple[str, str]]()
    for name, meaning in {"q": "question", "v": "image"}.items():
        if terms.count(name) != 1:
            raise ValueError(f"the {meaning} must be one term {name!r}, and there are {terms.count(name)}")
    for place, term in enumerate(terms, start=1):
        match = _TERM.fullmatch(term)
        if not match:
            raise ValueError(f"term {place}, {term!r}, must be letters for axes, or NAME=LETTERS")
        if term not in ("q", "v"):
            name = match[1] or term
            if not match[1] and name in dict(factors):
                raise ValueError(f"two factors are called {name!r}. Name them, as in A={match[2]},B={match[2]}")
            factors.append((name, match[2]))
    if len(factors) > MAX_FACTORS:
        raise ValueError(f"there are {len(factors)} factors, and the limit is {MAX_FACTORS}")
    return tuple(factors), right[0]


def _checked_axes(factors: list[str], output: str) -> list[str]:
    for axes in (*factors, output):
        if repeated := [axis for axis in axes if axes.count(axis) > 1]:
            raise ValueError(f"the axis {repeated[0]} is repeated within {axes!r}")
    counts = collections.Counter("qv" + "".join(factors))
    if missing := [axis for axis in output if axis not in counts]:
        raise ValueError(f"the output's axis {missing[0]} is in no term")
    if alone := [axis for axis, count in counts.items() if count == 1 and axis not in output]:
        raise ValueError(f"the axis {alone[0]} is in one term alone and not in the output, so it joins nothing")
    return list(counts)


def _sizes(given: Mapping[str, str], axes: list[str]) -> dict[str, int]:
    for axis, size in given.items():
        if not re.fullmatch(r"[1-9][0-9]*", size):
            raise ValueError(f"the size of {axis} must be a whole number above 0, as in r=10, not {size!r}")
        if axis not in axes:
            raise ValueError(f"there is no axis {axis}, which the sizes name")
    if unsized := [axis for axis in axes if axis not in given and axis not in "qvo"]:
        raise ValueError(f"the axis {unsized[0]} has no size. Give one, as in {unsized[0]}=10")
    return {axis: int(given.get(axis, DEFAULT_SIZE)) for axis in axes}
