"""`coco` for 8 to 256 chips, with four times the negatives. The learning rate follows the batch by rule."""

from ml_collections import ConfigDict

from mutan_jax.config import load_config


def get_config() -> ConfigDict:
    optimizer = {"base_batch_size": 2048, "warmup_steps": 100}
    # With `fsdp`, the word vectors, which are most of the model, never cross the network.
    return load_config("coco", {"batch_size": 8192, "dtype": "bfloat16", "parallel": "fsdp", "optimizer": optimizer})
