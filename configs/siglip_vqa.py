"""For your own questions, on SigLIP's features: `daquar_siglip` with more room for the image, and validated."""

from ml_collections import ConfigDict

from mutan_jax.config import load_config


def get_config() -> ConfigDict:
    length = {"splits": "train", "steps": 600, "evaluate_every": 50}
    fusion = {"v_size": 128, "rank": 2}
    return load_config("daquar_siglip", length | {"answers.classes": 1000, "model.fusion": fusion})
