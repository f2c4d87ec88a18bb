"""MUTAN for visual question answering and m-CNN for image-sentence retrieval, in JAX and Flax.

Submodules and the names in `__init__.pyi` load on first use, so importing the package is quick, starts no backend and
imports no TensorFlow.
"""

import importlib.util
from typing import Any

import lazy_loader


def _is_submodule(name: str) -> bool:
    is_public = name.isidentifier() and not name.startswith("_")
    return is_public and importlib.util.find_spec(f"{__name__}.{name}") is not None


_public_name, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name != "serve" and not _is_submodule(name)]  # `serve` needs an extra.


def __getattr__(name: str) -> Any:
    return importlib.import_module(f"{__name__}.{name}") if _is_submodule(name) else _public_name(name)
