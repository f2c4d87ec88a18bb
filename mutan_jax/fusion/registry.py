"""The fusions by the name that a config gives as `kind`, and adding one of your own."""

import dataclasses

import flax.linen as nn

from mutan_jax.errors import UserError
from mutan_jax.fusion.baselines import Concat, ImageOnly, LinearSum, QuestionOnly
from mutan_jax.fusion.block import Block, BlockTucker
from mutan_jax.fusion.einsum import Einsum
from mutan_jax.fusion.mcb import Mcb
from mutan_jax.fusion.mfb import Mfb, Mfh
from mutan_jax.fusion.tucker import DenseTucker, Identity, Mlb, Mutan
from mutan_jax.nn.registry import Registry

_BUILT_IN: dict[str, type[nn.Module]] = {
    "mutan": Mutan,
    "dense_tucker": DenseTucker,
    "mlb": Mlb,
    "identity": Identity,
    "einsum": Einsum,
    "mcb": Mcb,
    "block": Block,
    "block_tucker": BlockTucker,
    "mfb": Mfb,
    "mfh": Mfh,
    "concat": Concat,
    "linear_sum": LinearSum,
    "question_only": QuestionOnly,
    "image_only": ImageOnly,
}
FUSIONS = Registry("fusion", _BUILT_IN)
BUILT_IN = FUSIONS.built_in


def register[Module: type[nn.Module]](kind: str, module: Module) -> Module:
    """Lets configs name a Flax module of your own, which has a field `outputs` and is called with `(q, v, keys)`.

    Its fields whose defaults are numbers, strings or booleans become config keys.
    """
    is_module = isinstance(module, type) and issubclass(module, nn.Module)
    if not is_module or "outputs" not in {field.name for field in dataclasses.fields(module)}:
        raise UserError(f"The fusion {kind!r} must be a class of Flax module, with a field `outputs`.")
    FUSIONS.add(kind, module)
    return module
