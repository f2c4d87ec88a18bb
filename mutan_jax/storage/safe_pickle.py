"""Reading other people's pickles without running them.

A pickle may call anything that it names. Here each name that a format needs is given a stand-in of ours that only
records its arguments, and any other name is refused.
"""

import collections
import contextlib
import pickle
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from mutan_jax.errors import UserError


class Unpickler(pickle.Unpickler):
    """Knows plain values, and the `stand_ins`, which are by `module.name`."""

    def __init__(self, file: IO[bytes], stand_ins: Mapping[str, Callable[..., Any]] | None = None) -> None:
        super().__init__(file, encoding="latin1")  # Keeps each byte of Python 2's strings.
        self._stand_ins: dict[str, Any] = {"collections.OrderedDict": collections.OrderedDict, **(stand_ins or {})}

    def find_class(self, module: str, name: str) -> Any:
        stand_in = self._stand_ins.get(f"{module}.{name}")
        if stand_in is None:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}, and no file's code is ever run")
        return lambda *arguments: stand_in(*arguments)  # A pickle can set attributes of whatever it is handed.


@contextlib.contextmanager
def reading(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file, and turns any failure to make sense of it into a message."""
    try:
        with path.open("rb") as file:
            yield file
    except UserError:
        raise
    except Exception as error:  # A damaged pickle can raise anything.
        cause = "it is cut short" if isinstance(error, EOFError) else getattr(error, "strerror", None) or error
        raise UserError(f"Cannot read {path}: {cause}.") from error


def read_plain(path: Path) -> Any:
    with reading(path) as file:
        return Unpickler(file).load()


class Recorded:
    """Stands in for a NumPy array or type."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def numbers(self) -> np.ndarray:
        _, shape, dtype, _, content = self.state
        content = content.encode("latin1") if isinstance(content, str) else content
        return np.frombuffer(content, dtype.state[1] + dtype.arguments[0]).reshape(shape)


def read_object_array(path: Path) -> list[Recorded]:
    """Returns the items of a `.npy` file that holds an array of arrays. Each gives its `numbers()` when asked."""
    names = "numpy.core.multiarray._reconstruct", "numpy._core.multiarray._reconstruct", "numpy.ndarray", "numpy.dtype"
    with reading(path) as file:
        np.lib.format.read_magic(file)
        _, _, dtype = np.lib.format.read_array_header_1_0(file)
        if not dtype.hasobject:
            raise ValueError(f"it holds {dtype}, and not an array of arrays")
        stand_ins = dict.fromkeys(names, Recorded) | {"_codecs.encode": lambda text, _: text}
        return list(Unpickler(file, stand_ins).load().state[-1])
