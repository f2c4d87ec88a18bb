"""Our best model for Flickr8k, on the features of `mutan extract --backbone google/siglip-base-patch16-224`.

It starts as SigLIP itself, and learns a bilinear fusion of the two embeddings as a residual.
"""

from ml_collections import ConfigDict

from mutan_jax.config import make_config


def get_config() -> ConfigDict:
    return make_config(
        task="retrieval",
        batch_size=1024,
        epochs=10,
        features={"standardize": True},
        loss={"kind": "softmax"},
        model={
            "matcher": {"kind": "residual", "cosine_scale": 10},
            "encoder": {"kind": "pretrained", "name": "google/siglip-base-patch16-224"},
            "fusion": {"kind": "mlb", "size": 512, "activation": "none", "core_activation": "none", "dropout": 0.25},
        },
        optimizer={"learning_rate": 1e-3, "schedule": "cosine", "warmup_steps": 20, "weight_decay": 0.05},
    )
