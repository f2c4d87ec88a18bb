"""Our recipe for DAQUAR, on features from `mutan extract --backbone microsoft/resnet-50 --relu after --pooled`.

With some 700 photos to train on, a model soon knows each by heart. Hence features of unit length, heavy dropout, and
a core that starts as a model of the question alone.
"""

from ml_collections import ConfigDict

from mutan_jax.config import make_config


def get_config() -> ConfigDict:
    return make_config(
        batch_size=128,
        epochs=45,
        evaluate_every=100_000,  # Only at the end: 684 questions are too few to tell one epoch from the next.
        answers={"classes": 300},
        features={"sqrt": True, "standardize": True, "unit_length": True},
        model={
            "encoder": {"kind": "bag", "size": 200},
            "fusion": {"q_size": 384, "v_size": 128, "core_size": 256, "rank": 2, "dropout": 0.6875, "n_bias_init": 1},
        },
        optimizer={"learning_rate": 4e-3, "schedule": "cosine"},
    )
