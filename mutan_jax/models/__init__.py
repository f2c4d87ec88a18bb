"""Flax modules that take plain arguments. Each is pure: `init` and `apply` are all that a loop of your own needs."""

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

# By the name that a config gives as `kind`.
ENCODERS = {"gru": GruEncoder, "bag": BagEncoder, "pretrained": PretrainedEncoder}
MATCHERS = {
    "mcnn": Mcnn,
    "fusion": FusionMatcher,
    "alignment": AlignmentMatcher,
    "cosine": CosineMatcher,
    "residual": ResidualMatcher,
}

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
]
