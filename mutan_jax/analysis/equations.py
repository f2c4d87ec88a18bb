"""All that follows from a fusion's equation."""

from collections.abc import Mapping
from typing import Any

from mutan_jax.aliases import Report
from mutan_jax.fusion import Einsum, cost
from mutan_jax.fusion.contraction import contraction_order

_USES = {"one pair": ((1,), (1,)), "one question and 196 regions": ((1,), (196,))}


def explain(equation: str, sizes: str | Mapping[str, int] = "") -> Report:
    """Returns the core's `factors` and `parameters`, and for two `uses` its order of contraction and its FLOP."""

    class Core(Einsum, kw_only=True):
        def __call__(self, q: Any, v: Any, keys: Any = None) -> Any:
            return self.join(q, v)

    core, uses = Core(equation=equation, sizes=sizes), {}
    parsed = core.parsed
    shapes = {name: parsed.shape(axes) for name, axes in parsed.factors.items()}
    for use, (questions, regions) in _USES.items():
        inputs = questions + parsed.shape("q"), regions + parsed.shape("v")
        parameters, flops = cost(core, *inputs)
        uses[use] = {"order": contraction_order(str(parsed), *inputs, *shapes.values()), "flops": flops}
    factors = {name: {"shape": shape, "deviation": parsed.deviation(name)} for name, shape in shapes.items()}
    return {"factors": factors, "parameters": parameters, "uses": uses}
