"""Multiple choice: a question's answer is learnt, and picked, among its own choices."""

import itertools
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
import pyarrow as pa
from jaxtyping import Array, Float, Int

ABSENT = -1  # In place of a class.


def choices_of(questions: pa.Table) -> list[list[str]]:
    """Returns none for a question that is open-ended."""
    if "choices" not in questions.column_names:
        return [[]] * len(questions)
    return [each or [] for each in questions["choices"].to_pylist()]


def choice_classes(choices: Sequence[Sequence[str]], classes: Sequence[str]) -> Int[np.ndarray, "questions choices"]:
    ids = {answer: index for index, answer in enumerate(classes)}
    columns = itertools.zip_longest(
        *([ids.get(choice, ABSENT) for choice in each] for each in choices), fillvalue=ABSENT
    )
    return np.array(list(columns), np.int32).reshape(-1, len(choices)).T


def among_choices(logits: Float[Array, "batch answers"], choices: Int[Array, "batch choices"]) -> Array:
    """Rules out all other answers, unless a question has no choices."""
    offered = (choices[..., None] == jnp.arange(logits.shape[-1])).any(axis=1)
    return jnp.where(offered | ~offered.any(axis=-1, keepdims=True), logits, -jnp.inf)
