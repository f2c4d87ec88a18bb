"""MLB without attention (section 4.1)."""

from ml_collections import ConfigDict

from mutan_jax.config import make_config


def get_config() -> ConfigDict:
    return make_config(batch_size=512, model={"fusion": {"kind": "mlb", "size": 1200}})
