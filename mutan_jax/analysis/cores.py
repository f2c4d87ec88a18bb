"""A trained run's core: the spectra of its slices, and a run with that core at a lower rank."""

from typing import Any

import numpy as np
from jaxtyping import Float

from mutan_jax.analysis.ranks import fusion_of
from mutan_jax.errors import UserError
from mutan_jax.fusion import Mcb, slice_spectra, truncated_slices
from mutan_jax.fusion.tensors import core_tensor
from mutan_jax.runs.run import Run
from mutan_jax.storage.outputs import require_new_folder
from mutan_jax.storage.paths import PathLike, as_path


def spectra(run: Run, part: str = "fusion") -> Float[np.ndarray, "slices values"]:
    """Returns the singular values of each slice of the core, with its biases folded in, as far as any is not 0."""
    values = slice_spectra(_core(run, part))
    return values[:, : max(1, np.count_nonzero(values.max(axis=0) > 1e-5 * values.max()))]


def truncate(run: Run, rank: int, out: PathLike, part: str = "fusion") -> None:
    """Writes a run whose `part` is the MUTAN of this rank that is nearest to the run's own. All else is kept."""
    require_new_folder(out)
    fusion, core = fusion_of(run, part), _core(run, part)
    m, n = truncated_slices(core, rank)
    sizes = {"q_size": len(m) - 1, "v_size": len(n) - 1, "core_size": core.shape[-1], "rank": rank}
    kept = {key: getattr(fusion, key) for key in ("activation", "core_activation", "dropout")}
    config = run.config.override({"model": {part: {"kind": "mutan"} | sizes | kept}})
    params = run.variables["params"]
    around = {name: params[part][name] for name in ("q", "v", "output_kernel", "output_bias")}
    factors = {"m": m[:-1], "m_bias": m[-1], "n": n[:-1], "n_bias": n[-1]}
    record = run.record.derived("analyze truncate", config=config)
    record.write_with({**run.variables, "params": params | {part: around | factors}}, run.step, as_path(out))


def _core(run: Run, part: str) -> Any:
    fusion = fusion_of(run, part)
    if isinstance(fusion, Mcb) or not all(fusion.input_sizes()):
        raise UserError(f"The {part} of {run.folder} has no learnt core between two learnt projections.")
    return core_tensor(fusion, {"params": run.variables["params"][part]}, *fusion.input_sizes())
