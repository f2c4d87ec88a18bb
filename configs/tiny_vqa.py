"""A MUTAN with attention that trains in seconds, for trying out data and commands."""

from ml_collections import ConfigDict

from mutan_jax.config import make_config


def get_config() -> ConfigDict:
    return make_config(
        batch_size=32,
        steps=200,
        log_every=10,
        evaluate_every=50,
        features={"standardize": True},
        model={
            "encoder": {"embedding_size": 16, "size": 32},
            "glimpses": 2,
            "attention": {"q_size": 16, "v_size": 16, "core_size": 16, "rank": 2, "dropout": 0.25},
            "fusion": {"q_size": 32, "v_size": 32, "core_size": 32, "rank": 3, "dropout": 0.25},
        },
        optimizer={"learning_rate": 3e-3},
    )
