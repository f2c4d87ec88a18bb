"""Setting a fusion's free size from a budget of parameters."""

import bisect
import dataclasses
import functools
import logging

from mutan_jax.errors import UserError
from mutan_jax.runs.spec import Spec

logger = logging.getLogger(__name__)

_LARGEST_SIZE = 2**17


def within_budget[S: Spec](spec: S) -> S:
    """Returns the spec with the largest size at which its fusion has no more than `budget.parameters`."""
    limit, keys = spec.config.budget.parameters, spec.config.budget_keys
    if not limit:
        return spec
    errors = []

    @functools.cache
    def at(size: int) -> tuple[int, S | None]:
        try:
            sized = dataclasses.replace(spec, config=spec.config.override(dict.fromkeys(keys, size)))
            return sized.parameters("fusion"), sized
        except UserError as error:  # Too small for its chunks or glimpses.
            errors.append(error)
            return 0, None

    high = next((2**power for power in range(4, _LARGEST_SIZE.bit_length()) if at(2**power)[0] > limit), None)
    if high is None:
        raise errors[-1] if errors else UserError(f"No {' and '.join(keys)} gives the fusion {limit:,} parameters.")
    sizes = range(1 if high == 16 else high // 2, high)
    size = sizes.start - 1 + bisect.bisect_right(sizes, limit, key=lambda size: at(size)[0])
    count, sized = at(size) if size else (0, None)
    if sized is None:
        raise UserError(
            f"The fusion needs {at(size + 1)[0]:,} parameters at least, and budget.parameters is {limit:,}."
        )
    logger.info("With %s at %d, the fusion has %s parameters", " and ".join(keys), size, f"{count:,}")
    return sized
