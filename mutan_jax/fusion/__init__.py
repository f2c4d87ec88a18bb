"""How a question vector and an image vector interact: pure einsum functions, and thin Flax modules over them."""

from mutan_jax.fusion.base import Fusion
from mutan_jax.fusion.contraction import contract
from mutan_jax.fusion.cores import core_of_slices, dense_core, identity_core, rank_core, rank_terms, with_one
from mutan_jax.fusion.tucker import DenseTucker, Mlb, Mutan

# By the name that a config gives as `kind`.
FUSIONS: dict[str, type[Fusion]] = {"mutan": Mutan, "dense_tucker": DenseTucker, "mlb": Mlb}

__all__ = [
    "FUSIONS",
    "DenseTucker",
    "Fusion",
    "Mlb",
    "Mutan",
    "contract",
    "core_of_slices",
    "dense_core",
    "identity_core",
    "rank_core",
    "rank_terms",
    "with_one",
]
