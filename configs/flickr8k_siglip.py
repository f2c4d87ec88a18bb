"""Our best model for Flickr8k, on the features of `mutan extract --backbone google/siglip-base-patch16-224`.

To SigLIP's own score it adds a bilinear fusion of the two embeddings, and it marks down hubs by the training pairs.
"""

from ml_collections import ConfigDict

from mutan_jax.config import make_config


def get_config() -> ConfigDict:
    bank = {"bank_captions": 30_000, "bank_images": 6_000}
    return make_config(
        task="retrieval",
        batch_size=512,
        epochs=5,
        features={"standardize": True},
        loss={"kind": "softmax"},
        model={
            "matcher": {"kind": "residual", "cosine_scale": 6, "towers_share": 0.25, "fusion_share": 0.5, **bank},
            "encoder": {"kind": "pretrained", "name": "google/siglip-base-patch16-224"},
            "fusion": {"kind": "mlb", "size": 512, "activation": "none", "core_activation": "none", "dropout": 0.5},
        },
        optimizer={"learning_rate": 1e-3, "schedule": "cosine", "warmup_steps": 20, "weight_decay": 0.05},
    )
