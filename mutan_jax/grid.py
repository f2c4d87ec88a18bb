"""What a sweep's file returns: the configs to train, and how their results are set side by side."""

import dataclasses
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from mutan_jax.config import ConfigLike, load_config
from mutan_jax.errors import UserError


class Variant(NamedTuple):
    """One row of the table. In the figure, those of one `series` are a line over `x`."""

    series: str
    config: ConfigDict
    x: Any = None


@dataclasses.dataclass(frozen=True)
class Sweep:
    """Variants to train and compare.

    Attributes:
        seeds: each variant is trained with so many, counting up from its config's own.
        x_label: the name of the variants' `x`, if they have one.
        ensembles: more rows, each of the named series' runs of one seed together.
        baseline: the name of the row that the others are held against. By default the first.
    """

    variants: Sequence[Variant]
    seeds: int = 3
    x_label: str = ""
    ensembles: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    baseline: str = ""


def grid(base: ConfigLike, axes: Mapping[str | tuple[str, ...], Sequence[Any]], seeds: int = 3) -> Sweep:
    """Sweeps every combination of values of some dotted keys. The last axis runs along the figure's x axis.

    A tuple of keys is one axis, along which they move together: all to each value, or each to its own in a tuple.
    """
    tied = [(axis,) if isinstance(axis, str) else axis for axis in axes]
    labels = ["/".join(key.removeprefix("model.").removeprefix("fusion.") for key in keys) for keys in tied]
    variants = []
    for values in itertools.product(*axes.values()):
        *others, x = ("/".join(map(str, value)) if isinstance(value, tuple) else value for value in values)
        series = ", ".join(f"{label}={value}" for label, value in zip(labels, others, strict=False))
        changes = dict(itertools.chain(*map(_settings, tied, values, strict=True)))
        variants.append(Variant(series, load_config(base, changes), x))
    return Sweep(variants, seeds, labels[-1])


def _settings(keys: tuple[str, ...], value: Any) -> Iterable[tuple[str, Any]]:
    values = value if isinstance(value, tuple) else (value,) * len(keys)
    if len(values) != len(keys):
        raise UserError(f"The keys {', '.join(keys)} need one value, or a tuple of one for each, not {value}.")
    return zip(keys, values, strict=True)
