"""Our best model for DAQUAR, on the features of `mutan extract --backbone google/siglip-base-patch16-224`.

Some 800 photos cannot teach what 500 kinds of object look like, so the towers say that: each answer is its own text's
embedding, held against the regions. What is learnt is which answers a question allows, and where it points.
"""

from ml_collections import ConfigDict

from mutan_jax.config import make_config


def get_config() -> ConfigDict:
    return make_config(
        splits="train+val",
        batch_size=256,
        epochs=22,
        evaluate_every=100_000,  # Only at the end, as the learning rate falls to 0.
        answers={"classes": 500, "embedded": True, "prior": True, "smoothing": 0.1},
        features={"aligned": True, "standardize": True},
        model={
            "encoder": {"kind": "pretrained", "name": "google/siglip-base-patch16-224"},
            "glimpses": 2,
            "attention": {"kind": "spatial", "size": 128},
            "fusion": {"q_size": 256, "v_size": 16, "core_size": 256, "rank": 1, "dropout": 0.5, "n_bias_init": 1},
        },
        optimizer={"learning_rate": 3e-3, "schedule": "cosine", "warmup_steps": 10, "weight_decay": 0.1},
    )
