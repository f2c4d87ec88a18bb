"""A start for a few hundred to some tens of thousands of questions of your own. It trains in a minute on a CPU."""

from ml_collections import ConfigDict

from mutan_jax.config import load_config


def get_config() -> ConfigDict:
    return load_config("daquar", {"steps": 2000, "evaluate_every": 500, "answers.classes": 1000})
