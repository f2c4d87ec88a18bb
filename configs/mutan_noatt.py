"""MUTAN without attention (section 4.1). The package's defaults are this experiment."""

from ml_collections import ConfigDict

from mutan_jax.config import make_config


def get_config() -> ConfigDict:
    return make_config(
        batch_size=512,
        model={"fusion": {"kind": "mutan", "q_size": 360, "v_size": 360, "core_size": 360, "rank": 10}},
    )
