"""A start for a few hundred to some tens of thousands of captions of your own. It downloads nothing."""

from ml_collections import ConfigDict

from mutan_jax.config import load_config


def get_config() -> ConfigDict:
    sizes = {"model.encoder.size": 300, "model.fusion.size": 512}
    schedule = {"batch_size": 256, "steps": 2000, "evaluate_every": 250, "optimizer.learning_rate": 2e-3}
    return load_config("flickr8k", {"text.vectors": "random"} | sizes | schedule)
