"""A VQA model's loss, and its answers to a split's questions, alone or in an ensemble."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Key
from tqdm import tqdm

from mutan_jax import devices, hosts
from mutan_jax.data.groups import by_image
from mutan_jax.devices import even_size, slices
from mutan_jax.losses import answer_loss
from mutan_jax.models import GruEncoder, VqaOutput
from mutan_jax.tasks.blueprint import Blueprint, Inputs
from mutan_jax.training.step import Variables

_QUESTIONS_AT_ONCE = 24_000  # More share more openings. These take about a gigabyte.
_COST_OF_A_GRID, _COST_OF_A_VECTOR = 12, 0.7  # In units of the work on one question after its encoder.


class Answerer(Blueprint):
    def apply(self, variables: Variables, batch: Mapping[str, Any], keys: Array | None = None) -> VqaOutput:
        return self.model.apply(variables, batch["tokens"], batch["features"], keys=keys)

    def loss(self, variables: Variables, batch: Mapping[str, Array], keys: Key[Array, "batch"]) -> dict[str, Array]:
        logits = self.apply(variables, batch, keys).logits
        return {"loss": answer_loss(logits, batch["labels"], batch["weights"], self.config.answers.smoothing)}

    def predict(self, variables: Variables, inputs: Inputs) -> list[str]:
        return likeliest_answers([(self, variables, inputs)])

    def logits(
        self, variables: Variables, inputs: Inputs, rows: np.ndarray, size: int
    ) -> Float[np.ndarray, "rows answers"]:
        """Takes up to `size` questions, which share the work on their openings and on their images."""
        at_once = size if isinstance(self.model.encoder, GruEncoder) else min(size, self.rows_at_once())
        parts = list(devices.map_batches(self._encode, variables, slices(inputs.tokens[rows], at_once), at_once))
        q, images = parts[0] if len(parts) == 1 else np.concatenate(parts), inputs.feature_rows[rows]
        groups = by_image(images, _COST_OF_A_GRID if self.model.attention else _COST_OF_A_VECTOR)
        at_once = even_size(len(groups), math.ceil(self.rows_at_once() / groups.shape[1]))
        batches = ((q[part], inputs.store.gather(images[part[:, 0]])) for part in slices(groups, at_once))
        logits = np.empty((len(rows), len(self.vocabulary.answers)), np.float32)
        answered = devices.map_batches(self._answer, variables, batches, at_once)
        for part, found in zip(slices(groups, at_once), answered, strict=True):
            logits[part] = found
        return logits

    @functools.cached_property
    def _encode(self) -> Callable:
        options = {"many": True} if isinstance(self.model.encoder, GruEncoder) else {}
        return devices.data_parallel(
            functools.partial(self.model.apply, method=lambda model, tokens: model.encoder(tokens, **options))
        )

    @functools.cached_property
    def _answer(self) -> Callable:
        def answer(variables: Variables, batch: tuple[Float[Array, "images questions h"], Array]) -> Array:
            """What does not depend on the question is left out of the `vmap`, and so is done once."""
            q, features = batch
            return jax.vmap(lambda q: self.model.apply(variables, q, features, method="answer").logits, 1, 1)(q)

        return devices.data_parallel(answer)


Member = tuple[Answerer, Variables, Inputs]


def likeliest_answers(members: Sequence[Member]) -> list[str]:
    """Answers each question by the mean logits of models that have the same answers. Each host answers its share."""
    first, _, inputs = members[0]
    own = np.arange(len(inputs.tokens))[hosts.share(len(inputs.tokens))]
    size, choices = even_size(len(own), _QUESTIONS_AT_ONCE), []
    with tqdm(desc="answer", total=len(own), unit=" questions", leave=False, delay=2, disable=None) as bar:
        for rows in slices(own, size):
            logits = (answerer.logits(variables, inputs, rows, size) for answerer, variables, inputs in members)
            choices.append(functools.reduce(np.add, logits).argmax(axis=-1))
            bar.update(len(rows))
    return [first.vocabulary.answers[choice] for choice in hosts.concatenate(choices)]
