"""For your own questions, on SigLIP's features: `daquar_siglip`, validated as it goes."""

from ml_collections import ConfigDict

from mutan_jax.config import load_config


def get_config() -> ConfigDict:
    return load_config(
        "daquar_siglip", {"splits": "train", "steps": 600, "evaluate_every": 50, "answers.classes": 1000}
    )
