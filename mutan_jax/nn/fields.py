"""Types for the fields that a config sets, each with the values that it allows."""

import math
from collections.abc import Callable
from typing import Annotated, NamedTuple


class Bounds(NamedTuple):
    hold: Callable[[float], bool]
    wording: str


_ABOVE_ZERO = Bounds(lambda value: 0 < value < math.inf, "above 0")
_FROM_ZERO = Bounds(lambda value: 0 <= value < math.inf, "at least 0")

Size = Annotated[int, _ABOVE_ZERO]
Count = Annotated[int, _FROM_ZERO]
Seed = Annotated[int, Bounds(lambda value: 0 <= value < 2**32, "at least 0 and below 2**32")]
Positive = Annotated[float, _ABOVE_ZERO]
NonNegative = Annotated[float, _FROM_ZERO]
Finite = Annotated[float, Bounds(math.isfinite, "finite")]
Rate = Annotated[float, Bounds(lambda value: 0 <= value < 1, "at least 0 and below 1")]
