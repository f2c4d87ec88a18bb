"""How a set of features, or a text tower, was made: comparing that, and putting it in words."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from mutan_jax.aliases import Origin


def same_origin(first: Origin, second: Origin) -> bool:
    """Compares how two sets of features were made. The same weights under another name give the same features."""
    return _essence(first) == _essence(second)


def feature_facts(images: Sequence[str], shapes: Any, origin: Origin) -> dict[str, Any]:
    """Returns what hosts that each have a copy of a store must agree on."""
    digest = hashlib.sha256(ascii(list(images)).encode()).hexdigest()
    return {"the features' origin": _essence(origin), "the features' shape": shapes, "the images' digest": digest}


def _essence(origin: Mapping[str, Any]) -> Origin:
    return {key: value for key, value in origin.items() if key not in ("backbone", "tower", "revision")}


def describe(origin: Origin) -> str:
    return " ".join(
        f"{key}={str(value)[:12] if key == 'weights' else value}" for key, value in origin.items() if key != "revision"
    )
