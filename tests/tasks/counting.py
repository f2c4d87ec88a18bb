"""A third task, whole: from a caption's image, predict how many words the caption has."""

import flax.linen as nn
import numpy as np

from mutan_jax.data.records import CAPTIONS
from mutan_jax.nn.fields import Size
from mutan_jax.runs.spec import Spec
from mutan_jax.tasks import Task
from mutan_jax.training.config import Config


class Counter(nn.Module):
    width: int

    @nn.compact
    def __call__(self, tokens, features):
        guess = nn.Dense(1)(nn.tanh(nn.Dense(self.width)(features)))[:, 0]
        return guess - (tokens != 0).sum(axis=1)


class CountingConfig(Config):
    RECORDS = CAPTIONS

    width: Size = 8

    def build_model(self, words, answers, padded, tower):
        return Counter(self.width)


class CountingSpec(Spec):
    TITLE, SCORE = "Counting words", "Closeness"

    def loss(self, variables, batch, keys, axis_name=None):
        return {"loss": self.model.apply(variables, batch["tokens"], batch["features"]) ** 2}

    def evaluate(self, members, split):
        errors = [self.model.apply(each.variables, **each.inputs.take(slice(None))) for each in members]
        return split.report(lambda rows: {"error": float(np.abs(np.mean(errors, axis=0)[rows]).mean())})

    def headline(self, report):
        return {"closeness": -report["error"]}


COUNTING = Task(CountingConfig, CountingSpec)
