"""MLB with four glimpses and answer sampling (section 4.2), at the sizes of the authors' code."""

from ml_collections import ConfigDict

from mutan_jax.config import make_config


def get_config() -> ConfigDict:
    return make_config(
        batch_size=100,
        answers={"targets": "sampled"},
        model={"glimpses": 4, "attention": {"kind": "mlb", "size": 1200}, "fusion": {"kind": "mlb", "size": 4800}},
    )
