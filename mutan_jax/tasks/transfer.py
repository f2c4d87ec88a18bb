"""Starting from an earlier run's weights. Its words and answers carry over by name."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from flax import traverse_util

from mutan_jax.data.origins import describe, same_origin
from mutan_jax.errors import UserError
from mutan_jax.tasks.blueprint import Blueprint
from mutan_jax.training.step import Variables

_BY_ANSWER = ("params/fusion/output_kernel", "params/fusion/output_bias")


class Earlier(NamedTuple):
    name: str
    blueprint: Blueprint
    variables: Variables


def transferred(earlier: Earlier, blueprint: Blueprint, fresh: Variables) -> Variables:
    """Returns `fresh` with every weight that the earlier run has. Only new words and answers stay as they are.

    The two must pass `require_fit`.
    """
    old, new = (traverse_util.flatten_dict(dict(variables), sep="/") for variables in (earlier.variables, fresh))
    before, now = earlier.blueprint.vocabulary, blueprint.vocabulary
    for path, array in old.items():
        if path.endswith("/embedding"):
            new[path] = _by_name(array, ["", *before.words], new[path], ["", *now.words], axis=0)
        elif path in _BY_ANSWER and now.answers:
            new[path] = _by_name(array, before.answers, new[path], now.answers, axis=-1)
        else:
            new[path] = array
    return traverse_util.unflatten_dict(new, sep="/")


def require_fit(earlier: Earlier, blueprint: Blueprint) -> None:
    before, problem = earlier.blueprint, f"This run cannot start from {earlier.name}"
    if not same_origin(before.origin, blueprint.origin):
        raise UserError(f"{problem}: its features were {describe(before.origin)}, not {describe(blueprint.origin)}.")
    old, new = _sizes(before), _sizes(blueprint)
    if differing := [path for path in old | new if old.get(path) != new.get(path)]:
        there, here = (sizes.get(differing[0], "absent") for sizes in (old, new))
        advice = f"For its model, give --config {earlier.name}. To lower a rank, see `mutan analyze truncate`."
        raise UserError(f"{problem}: {differing[0]} is {there} there and {here} here. {advice}")


def _sizes(blueprint: Blueprint) -> dict[str, tuple[int, ...]]:
    """Returns each variable's shape, less any axis of words or answers."""
    shapes = {path: x.shape for path, x in traverse_util.flatten_dict(dict(blueprint.template()), sep="/").items()}
    return {
        path: shape[1:] if path.endswith("/embedding") else shape[:-1] if path in _BY_ANSWER else shape
        for path, shape in shapes.items()
    }


def _by_name(old: np.ndarray, old_names: Sequence[str], new: np.ndarray, names: Sequence[str], axis: int) -> np.ndarray:
    places, merged = {name: place for place, name in enumerate(old_names)}, np.array(new)
    known = [place for place, name in enumerate(names) if name in places]
    np.moveaxis(merged, axis, 0)[known] = np.moveaxis(np.asarray(old), axis, 0)[
        [places[names[place]] for place in known]
    ]
    return merged
