"""Flax modules that take plain arguments. Each is pure: `init` and `apply` are all that a loop of your own needs."""

from mutan_jax.models.bag_encoder import BagEncoder
from mutan_jax.models.encoder import Encoder
from mutan_jax.models.fusion_matcher import FusionMatcher
from mutan_jax.models.gru_encoder import GruEncoder
from mutan_jax.models.matcher import Matcher
from mutan_jax.models.mcnn import Mcnn
from mutan_jax.models.normalization import Normalization
from mutan_jax.models.vqa import VqaModel, VqaOutput, attend

# By the name that a config gives as `kind`.
ENCODERS = {"gru": GruEncoder, "bag": BagEncoder}
MATCHERS = {"mcnn": Mcnn, "fusion": FusionMatcher}

__all__ = [
    "ENCODERS",
    "MATCHERS",
    "BagEncoder",
    "Encoder",
    "FusionMatcher",
    "GruEncoder",
    "Matcher",
    "Mcnn",
    "Normalization",
    "VqaModel",
    "VqaOutput",
    "attend",
]
