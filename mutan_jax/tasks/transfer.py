"""Starting from an earlier run's weights. Its words and answers carry over by name."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
from flax import traverse_util

from mutan_jax.data.origins import describe, same_origin
from mutan_jax.data.text import Vocabulary
from mutan_jax.errors import UserError
from mutan_jax.tasks.blueprint import Blueprint
from mutan_jax.training.step import Variables

_MANY_MORE = 5040  # Answers: more than a head would pad to, and a multiple of any small size of group.


class Earlier(NamedTuple):
    name: str
    blueprint: Blueprint
    variables: Variables


def transferred(earlier: Earlier, blueprint: Blueprint, fresh: Variables) -> Variables:
    """Returns `fresh` with every weight that the earlier run has. Only new words and answers stay as they are.

    The two must pass `require_fit`.
    """
    old, new = _flat(earlier.variables), _flat(fresh)
    before, now = earlier.blueprint.vocabulary, blueprint.vocabulary
    table = word_table(fresh)
    merged = old | {table: _by_name(old[table], ["", *before.words], new[table], ["", *now.words], axis=0)}
    for path, axis in _answer_axes(earlier, blueprint).items():
        merged[path] = _by_name(old[path], before.answers, new[path], now.answers, axis)
    return traverse_util.unflatten_dict(merged, sep="/")


def require_fit(earlier: Earlier, blueprint: Blueprint) -> None:
    before = earlier.blueprint
    if not same_origin(before.origin, blueprint.origin):
        raise _refusal(earlier, f"its features were {describe(before.origin)}, not {describe(blueprint.origin)}.")
    old, new = (_shapes(each, before.vocabulary) for each in (before, blueprint))
    if differing := [path for path in old | new if old.get(path) != new.get(path)]:
        there, here = (shapes.get(differing[0], "absent") for shapes in (old, new))
        advice = f"For its model, give --config {earlier.name}. To lower a rank, see `mutan analyze truncate`."
        raise _refusal(earlier, f"{differing[0]} is {there} there and {here} here. {advice}")
    _answer_axes(earlier, blueprint)


def word_table(variables: Variables) -> str:
    """Returns the path of the word vectors: the encoder's, or m-CNN's own."""
    return "params/encoder/embedding" if "encoder" in variables["params"] else "params/embedding"


def _answer_axes(earlier: Earlier, blueprint: Blueprint) -> dict[str, int]:
    """Returns the axis along which to match each variable's answers, by building the model for other numbers of them.

    If the answers are the same, nothing needs matching, and so any fusion will do.
    """
    before, now = earlier.blueprint.vocabulary, blueprint.vocabulary
    if before.answers == now.answers:
        return {}
    counts = len(before.answers), len(now.answers), len(now.answers) + _MANY_MORE
    models = [_shapes(blueprint, Vocabulary(now.words, [""] * count)) for count in counts]
    advice = "Train on data with the same answers, or leave out --init-from."
    axes = {}
    for path in sorted(set().union(*models)):
        shapes = [model.get(path, (None,)) for model in models]
        if len(set(shapes)) == 1:
            continue
        varying = {axis: sizes for axis, sizes in enumerate(zip_longest(*shapes)) if len(set(sizes)) > 1}
        if list(varying.values()) != [counts]:
            raise _refusal(earlier, f"its answers differ, and {path} has no single axis of answers. {advice}")
        (axes[path],) = varying
    if not axes:
        raise _refusal(earlier, f"its answers differ, and no weight of its fusion has an axis of answers. {advice}")
    return axes


def _shapes(blueprint: Blueprint, vocabulary: Vocabulary) -> dict[str, tuple[int, ...]]:
    """Returns the shape that each variable would have with this vocabulary."""
    template = Blueprint(blueprint.config, vocabulary, blueprint.shape, blueprint.origin).template()
    return {path: x.shape for path, x in _flat(template).items()}


def _flat(variables: Variables) -> dict[str, Any]:
    return traverse_util.flatten_dict(dict(variables), sep="/")


def _refusal(earlier: Earlier, reason: str) -> UserError:
    return UserError(f"This run cannot start from {earlier.name}: {reason}")


def _by_name(old: np.ndarray, old_names: Sequence[str], new: np.ndarray, names: Sequence[str], axis: int) -> np.ndarray:
    places, merged = {name: place for place, name in enumerate(old_names)}, np.array(new)
    known = [place for place, name in enumerate(names) if name in places]
    np.moveaxis(merged, axis, 0)[known] = np.moveaxis(np.asarray(old), axis, 0)[
        [places[names[place]] for place in known]
    ]
    return merged
