"""The demo's model: a small MUTAN with attention, for easy-VQA."""

from ml_collections import ConfigDict

from mutan_jax.config import make_config


def get_config() -> ConfigDict:
    return make_config(
        batch_size=128,
        epochs=10,
        features={"standardize": True},
        model={
            "encoder": {"embedding_size": 16, "size": 64, "dropout": 0.0},
            "glimpses": 1,
            "attention": {"q_size": 16, "v_size": 16, "core_size": 16, "rank": 2, "dropout": 0.0},
            "fusion": {"q_size": 64, "v_size": 64, "core_size": 64, "rank": 4, "dropout": 0.125},
        },
        optimizer={"learning_rate": 5e-3, "schedule": "cosine", "warmup_steps": 100},
    )
