"""Flax modules that take plain arguments. Each is pure: `init` and `apply` are all that a loop of your own needs."""

from mutan_jax.models.encoders import BagEncoder, GruEncoder
from mutan_jax.models.normalization import Normalization
from mutan_jax.models.vqa import VqaModel, VqaOutput, attend

# By the name that a config gives as `kind`.
ENCODERS = {"gru": GruEncoder, "bag": BagEncoder}

__all__ = ["ENCODERS", "BagEncoder", "GruEncoder", "Normalization", "VqaModel", "VqaOutput", "attend"]
