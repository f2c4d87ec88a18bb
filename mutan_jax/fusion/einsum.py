"""A fusion from one equation."""

import math
import string
from collections.abc import Mapping, Sequence

import einops
import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from flax.core import FrozenDict
from jaxtyping import Array

from mutan_jax.fusion.base import FoldingCore
from mutan_jax.fusion.contraction import contract
from mutan_jax.fusion.equation import Equation, parse
from mutan_jax.fusion.factors import Init, Mask, by_factor, hashable_mask, initializer, pattern


class Einsum(FoldingCore, kw_only=True):
    """A core that is an einsum over the projected inputs, `q` and `v`, and learnt factors with no biases.

    Attributes:
        equation: each term but `q` and `v` is a factor, `AXES` or `NAME=AXES`. Terms of one name share a tensor.
            Several output axes are flattened.
        sizes: of the axes, as in `"r=10,o=200"` or `{"r": 10}`. Those of q, v and o are 360 unless given.
        masks: the entries that some factors keep: `"T: q // 8 == v // 8; M: random < 0.1"`. In a mapping, a mask may
            also be a function of the indices by the names of the axes, or a boolean array of the factor's shape.
        fixed: the factors that never learn: `"T,M"`. They are `constants`.
        inits: where some factors start: `"T: identity; M: normal(0.1)"`. In a mapping, any Flax initialiser.
    """

    equation: str = "q,qro,v,vro->o"
    sizes: str | Mapping[str, int] = ""
    masks: str | Mapping[str, Mask] = ""
    fixed: str | Sequence[str] = ""
    inits: str | Mapping[str, Init] = ""

    def __post_init__(self) -> None:
        # A module must be hashable, to be a static argument.
        if not isinstance(self.masks, str):
            object.__setattr__(self, "masks", {name: hashable_mask(mask) for name, mask in self.masks.items()})
        for field in ("sizes", "masks", "inits"):
            if not isinstance(getattr(self, field), str):
                object.__setattr__(self, field, FrozenDict(getattr(self, field)))
        if not isinstance(self.fixed, str):
            object.__setattr__(self, "fixed", ",".join(self.fixed))
        self._patterns(), self._initializers(), self._fixed()
        super().__post_init__()

    @property
    def masked_out(self) -> int:
        """The number of entries of its parameters that the `masks` hold at 0."""
        return sum(int(np.count_nonzero(~kept)) for name, kept in self._patterns().items() if name not in self._fixed())

    @property
    def parsed(self) -> Equation:
        return parse(self.equation, self.sizes)

    @property
    def ranks(self) -> int:
        return self.parsed.sizes.get("r", 0)

    def input_sizes(self) -> tuple[int, int]:
        return self.parsed.sizes["q"], self.parsed.sizes["v"]

    def fused_size(self) -> int:
        return math.prod(self.parsed.shape(self.parsed.output))

    def core(self, q: Array, v: Array, readout: Array | None = None) -> Array:
        equation, tensors = self.parsed, self._tensors()
        factors = [tensors[name] for name, _ in equation.terms]
        if self.ranks:
            place, axes = next((place, axes) for place, (_, axes) in enumerate(equation.terms) if "r" in axes)
            factors[place] = self.masked(factors[place], axes.index("r"))
        if readout is None:
            axes = " ".join(equation.output)
            return einops.rearrange(contract(str(equation), q, v, *factors), f"... {axes} -> ... ({axes})")
        answers = next(letter for letter in string.ascii_letters if letter not in equation.sizes)
        folded = f"{str(equation).replace('->', ',')}{answers}->{answers}"
        return contract(folded, q, v, *factors, readout.reshape(*equation.shape(equation.output), -1))

    @nn.nowrap
    def _tensors(self) -> dict[str, Array]:
        equation, patterns, inits = self.parsed, self._patterns(), self._initializers()

        def tensor(name: str) -> Array:
            shape, kept = equation.shape(equation.factors[name]), patterns.get(name, True)
            init = inits.get(name) or nn.initializers.normal(equation.deviation(name) / math.sqrt(np.mean(kept)))
            if name in self._fixed():
                constant = self.variable(
                    "constants", f"factor_{name}", lambda: init(self.make_rng("params"), shape, jnp.float32)
                )
                factor = constant.value.astype(self.dtype)
            else:
                factor = self.weight(f"factor_{name}", shape, init)
            return jnp.where(kept, factor, 0) if name in patterns else factor

        return {name: tensor(name) for name in equation.factors}

    @nn.nowrap
    def _patterns(self) -> dict[str, np.ndarray]:
        axes, masks = self.parsed.factors, by_factor(self.masks, self.parsed.factors)
        return {name: pattern(name, mask, axes[name], self.parsed.shape(axes[name])) for name, mask in masks.items()}

    @nn.nowrap
    def _initializers(self) -> dict[str, nn.initializers.Initializer]:
        return {name: initializer(init) for name, init in by_factor(self.inits, self.parsed.factors).items()}

    @nn.nowrap
    def _fixed(self) -> set[str]:
        return set(by_factor(dict.fromkeys(str(self.fixed).replace(",", " ").split()), self.parsed.factors))
