"""MUTAN with two glimpses and answer sampling (section 4.2), at the sizes of the authors' code."""

from ml_collections import ConfigDict

from mutan_jax.config import make_config


def get_config() -> ConfigDict:
    return make_config(
        batch_size=100,
        answers={"targets": "sampled"},
        model={
            "glimpses": 2,
            "attention": {"kind": "mutan", "q_size": 310, "v_size": 310, "core_size": 510, "rank": 5},
            "fusion": {"kind": "mutan", "q_size": 310, "v_size": 620, "core_size": 510, "rank": 5},
        },
    )
