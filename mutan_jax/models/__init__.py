"""Flax modules that take plain arguments. Each is pure: `init` and `apply` are all that a loop of your own needs."""

import flax.linen as nn

from mutan_jax.errors import UserError
from mutan_jax.models.alignment_matcher import AlignmentMatcher
from mutan_jax.models.answer_embeddings import AnswerEmbeddings
from mutan_jax.models.bag_encoder import BagEncoder
from mutan_jax.models.encoder import Encoder
from mutan_jax.models.fusion_matcher import FusionMatcher
from mutan_jax.models.gru_encoder import GruEncoder
from mutan_jax.models.matcher import Matcher
from mutan_jax.models.mcnn import Mcnn
from mutan_jax.models.normalization import Normalization
from mutan_jax.models.pretrained_encoder import PretrainedEncoder
from mutan_jax.models.spatial_attention import SpatialAttention
from mutan_jax.models.tower_matchers import CosineMatcher, ResidualMatcher
from mutan_jax.models.vqa import VqaModel, VqaOutput, attend
from mutan_jax.nn.registry import Registry

# By the name that a config gives as `kind`.
ENCODERS = Registry[type[nn.Module]]("encoder", {"gru": GruEncoder, "bag": BagEncoder, "pretrained": PretrainedEncoder})
MATCHERS = {
    "mcnn": Mcnn,
    "fusion": FusionMatcher,
    "alignment": AlignmentMatcher,
    "cosine": CosineMatcher,
    "residual": ResidualMatcher,
}


def register_encoder[Module: type[nn.Module]](kind: str, module: Module) -> Module:
    """Lets configs name a Flax module of your own, from `(tokens, keys)` to vectors of shape (batch, size).

    `tokens` are (batch, words), padded with 0. A field `words` is given the number of ids, and `dtype` the type to
    compute in. Its other fields whose defaults are numbers, strings or booleans become config keys.
    """
    if not (isinstance(module, type) and issubclass(module, nn.Module)):
        raise UserError(f"The encoder {kind!r} must be a class of Flax module.")
    ENCODERS.add(kind, module)
    return module


__all__ = [
    "ENCODERS",
    "MATCHERS",
    "AlignmentMatcher",
    "AnswerEmbeddings",
    "BagEncoder",
    "CosineMatcher",
    "Encoder",
    "FusionMatcher",
    "GruEncoder",
    "Matcher",
    "Mcnn",
    "Normalization",
    "PretrainedEncoder",
    "ResidualMatcher",
    "SpatialAttention",
    "VqaModel",
    "VqaOutput",
    "attend",
    "register_encoder",
]
