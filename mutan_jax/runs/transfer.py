"""Starting from an earlier run's weights. Its words and answers carry over by name."""

import dataclasses
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
from flax import traverse_util

from mutan_jax.errors import UserError
from mutan_jax.features.origins import describe, same_origin
from mutan_jax.runs.spec import Spec
from mutan_jax.text.vocabulary import Vocabulary
from mutan_jax.training.step import Variables

_MANY_MORE = 5040  # Answers: more than a head would pad to, and a multiple of any small size of group.


class Parent(NamedTuple):
    name: str
    spec: Spec
    variables: Variables


def transferred(parent: Parent, spec: Spec, fresh: Variables) -> Variables:
    """Returns `fresh` with every weight that the earlier run has. Only new words and answers stay as they are.

    The two must pass `require_fit`.
    """
    old, new = _flat(parent.variables), _flat(fresh)
    before, now = parent.spec.vocabulary, spec.vocabulary
    merged = new | old
    for path, axis in _word_axes(spec).items():
        merged[path] = _by_name(old[path], ["", *before.words], new[path], ["", *now.words], axis)
    for path, axis in _answer_axes(parent, spec).items():
        merged[path] = _by_name(old[path], before.answers, new[path], now.answers, axis)
    return traverse_util.unflatten_dict(merged, sep="/")


def require_fit(parent: Parent, spec: Spec) -> None:
    before = parent.spec
    if not same_origin(before.origin, spec.origin):
        raise _refusal(parent, f"its features were {describe(before.origin)}, not {describe(spec.origin)}.")
    old_tower, new_tower = (each.tower.origin if each.tower else {"tower": "none"} for each in (before, spec))
    if not same_origin(old_tower, new_tower):
        raise _refusal(parent, f"its text had {describe(old_tower)}, not {describe(new_tower)}.")
    old, new = (_shapes(each, before.vocabulary) for each in (before, spec))
    needed = old if before.config.is_part_of(spec.config) else old | {path: () for path in new if not _is_tower(path)}
    if differing := [path for path in needed if old.get(path) != new.get(path)]:
        there, here = (shapes.get(differing[0], "absent") for shapes in (old, new))
        advice = f"For its model, give --config {parent.name}. To lower a rank, see `mutan analyze truncate`."
        raise _refusal(parent, f"{differing[0]} is {there} there and {here} here. {advice}")
    _answer_axes(parent, spec)


def _is_tower(path: str) -> bool:
    """A frozen tower may begin to learn: its weights are then the published ones, with offsets of 0."""
    return path.startswith(("constants/encoder/published/", "params/encoder/offsets/"))


def word_table(spec: Spec) -> str:
    """Returns the path of the word vectors."""
    shapes = _flat(spec.template())
    tables = [path for path, axis in _word_axes(spec).items() if axis == 0 and shapes[path].ndim == 2]
    if len(tables) != 1:
        raise UserError(f"text.vectors starts one table with a row for each word, and this model has {len(tables)}.")
    return tables[0]


def _word_axes(spec: Spec) -> dict[str, int]:
    """Finds the variables that have an axis of words, by building the model for one more."""
    now, more = _flat(spec.template()), _shapes(spec, Vocabulary([*spec.vocabulary.words, ""], spec.vocabulary.answers))
    return {path: int(np.argmax(np.not_equal(x.shape, more[path]))) for path, x in now.items() if x.shape != more[path]}


def _answer_axes(parent: Parent, spec: Spec) -> dict[str, int]:
    """Returns the axis along which to match each variable's answers, by building the model for other numbers of them.

    If the answers are the same, nothing needs matching, and so any fusion will do.
    """
    before, now = parent.spec.vocabulary, spec.vocabulary
    if before.answers == now.answers:
        return {}
    counts = len(before.answers), len(now.answers), len(now.answers) + _MANY_MORE
    models = [_shapes(spec, Vocabulary(now.words, [""] * count)) for count in counts]
    advice = "Train on data with the same answers, or leave out --init-from."
    axes = {}
    for path in sorted(set().union(*models)):
        shapes = [model.get(path, (None,)) for model in models]
        if len(set(shapes)) == 1:
            continue
        varying = {axis: sizes for axis, sizes in enumerate(zip_longest(*shapes)) if len(set(sizes)) > 1}
        if list(varying.values()) != [counts]:
            raise _refusal(parent, f"its answers differ, and {path} has no single axis of answers. {advice}")
        (axes[path],) = varying
    if not axes:
        raise _refusal(parent, f"its answers differ, and no weight of its fusion has an axis of answers. {advice}")
    return axes


def _shapes(spec: Spec, vocabulary: Vocabulary) -> dict[str, tuple[int, ...]]:
    """Returns the shape that each variable would have with this vocabulary."""
    template = dataclasses.replace(spec, vocabulary=vocabulary).template()
    return {path: x.shape for path, x in _flat(template).items()}


def _flat(variables: Variables) -> dict[str, Any]:
    return traverse_util.flatten_dict(dict(variables), sep="/")


def _refusal(parent: Parent, reason: str) -> UserError:
    return UserError(f"This run cannot start from {parent.name}: {reason}")


def _by_name(old: np.ndarray, old_names: Sequence[str], new: np.ndarray, names: Sequence[str], axis: int) -> np.ndarray:
    places, merged = {name: place for place, name in enumerate(old_names)}, np.array(new)
    known = [place for place, name in enumerate(names) if name in places]
    np.moveaxis(merged, axis, 0)[known] = np.moveaxis(np.asarray(old), axis, 0)[
        [places[names[place]] for place in known]
    ]
    return merged
