"""For your own captions, on SigLIP's features: `flickr8k_siglip` in smaller batches, validated as it goes."""

from ml_collections import ConfigDict

from mutan_jax.config import load_config


def get_config() -> ConfigDict:
    length = {"batch_size": 256, "steps": 500, "evaluate_every": 25, "patience": 0}
    # A bank would mark down the training photos, which a gallery of your own may well hold.
    return load_config("flickr8k_siglip", length | {"model.matcher": {"bank_captions": 0, "bank_images": 0}})
