"""Whether to cut work for a CPU's cache or to fill an accelerator. It never changes a result beyond rounding."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any

import jax

_as_for_an_accelerator = contextvars.ContextVar("as_for_an_accelerator", default=False)


def for_cpu() -> bool:
    return not _as_for_an_accelerator.get() and jax.default_backend() == "cpu"


@contextlib.contextmanager
def as_for_an_accelerator() -> Iterator[None]:
    """What is first traced in the block is what a GPU or a TPU would get: the plain program, with no tiling."""
    token = _as_for_an_accelerator.set(True)
    try:
        yield
    finally:
        _as_for_an_accelerator.reset(token)


def jit_for_one_use(function: Callable[..., Any]) -> Any:
    """Compiles in a third of the time, for what seldom runs."""
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 1})
