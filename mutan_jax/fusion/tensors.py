"""A trained fusion as tensors (section 3.4): its Tucker factors, its slices' spectra, and its best core of lower rank.

Biases are folded in as with `with_one`: each factor has a last row that meets a constant 1.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import einops
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from mutan_jax.errors import UserError
from mutan_jax.fusion.base import ACTIVATIONS, Fusion
from mutan_jax.fusion.cores import dense_core, with_one
from mutan_jax.fusion.mcb import Mcb

MAX_ENTRIES = 2**29  # Of a tensor: 2 GB.
Variables = Mapping[str, Any]


class Tucker(NamedTuple):
    """Calling it is Eq. 4 and 5, and gives what its fusion does without dropout."""

    w_q: Float[Array, "dq+1 tq"]
    w_v: Float[Array, "dv+1 tv"]
    core: Float[Array, "tq+1 tv+1 to"]
    w_o: Float[Array, "to+1 outputs"]
    activations: tuple[str, str, str]  # After W_q, W_v and the core.

    def __call__(self, q: Float[Array, "... dq"], v: Float[Array, "... dv"]) -> Float[Array, "... outputs"]:
        after_q, after_v, after_core = (ACTIVATIONS[name] for name in self.activations)
        q, v = after_q(with_one(q) @ self.w_q), after_v(with_one(v) @ self.w_v)
        return with_one(after_core(dense_core(with_one(q), with_one(v), self.core))) @ self.w_o

    def dense(self) -> Float[Array, "dq+1 dv+1 outputs"]:
        """Returns the full tensor T of Eq. 2: that of the fusion with its activations left out."""
        _require_room(len(self.w_q), len(self.w_v), self.w_o.shape[1])
        w_q, w_v = (jnp.column_stack([w, jnp.arange(len(w)) == len(w) - 1]) for w in (self.w_q, self.w_v))
        tensor = jnp.einsum("iq,jv,qvo,oa->ija", w_q, w_v, self.core, self.w_o[:-1], precision="highest")
        return tensor.at[-1, -1].add(self.w_o[-1])


def tucker_form(fusion: Fusion, variables: Variables, q_size: int, v_size: int) -> Tucker:
    """Reads any fusion whose core is bilinear off its own responses. The sizes are those of its inputs."""
    linear = _without_activations(fusion)
    with jax.default_matmul_precision("highest"):
        if isinstance(fusion, Mcb):
            w_q, w_v, core = _mcb_form(variables["constants"], fusion.size)
        else:
            w_q = _affine_map(lambda q: linear.apply(variables, q, method="project_q"), q_size)
            w_v = _affine_map(lambda v: linear.apply(variables, v, method="project_v"), v_size)
            core = core_tensor(fusion, variables, w_q.shape[1], w_v.shape[1])
    if fusion.outputs is None:
        w_o = jnp.eye(core.shape[-1] + 1, core.shape[-1])
    else:
        w_o = jnp.vstack([variables["params"]["output_kernel"], variables["params"]["output_bias"]])
    after_q, after_v = (
        fusion.activation if size and not isinstance(fusion, Mcb) else "none" for size in fusion.input_sizes()
    )
    return Tucker(w_q, w_v, core, w_o, (after_q, after_v, fusion.core_activation))


def core_tensor(fusion: Fusion, variables: Variables, q_size: int, v_size: int) -> Float[Array, "tq+1 tv+1 to"]:
    """Returns T_c, for projected inputs of these sizes."""
    core = _without_activations(fusion).clone(outputs=None)

    def row(q: Array) -> Array:
        return _affine_map(lambda v: core.apply(variables, q[None], v, method="join"), v_size)

    _require_room(q_size + 1, *jax.eval_shape(row, jnp.zeros(q_size)).shape)
    with jax.default_matmul_precision("highest"):
        return _affine_map(lambda qs: jax.lax.map(row, qs), q_size)


def slice_spectra(core: Float[ArrayLike, "tq tv to"]) -> Float[np.ndarray, "to t"]:
    """Returns the singular values of each slice `core[:, :, k]`, largest first."""
    return np.linalg.svd(einops.rearrange(np.asarray(core), "q v o -> o q v"), compute_uv=False)


def truncated_slices(
    core: Float[ArrayLike, "tq tv to"], rank: int
) -> tuple[Float[np.ndarray, "tq rank to"], Float[np.ndarray, "tv rank to"]]:
    """Returns M and N for the slices of this rank that are nearest to the core's. Term r is the r-th strongest."""
    slices = einops.rearrange(np.asarray(core), "q v o -> o q v")
    if not 0 < rank <= min(slices.shape[1:]):
        raise UserError(f"The rank must be between 1 and {min(slices.shape[1:])}, not {rank}.")
    left, values, right = np.linalg.svd(slices, full_matrices=False)
    roots = np.sqrt(values[:, :rank])
    return np.einsum("oqr,or->qro", left[..., :rank], roots), np.einsum("orv,or->vro", right[:, :rank], roots)


def with_rank_mask(variables: Variables, mask: Float[ArrayLike, "rank"], *path: str) -> Variables:
    """Returns variables under which the fusion at `path`, such as `"attention"`, multiplies each z_r by `mask[r]`.

    The mask is data, so one compiled function serves all masks. A path with no fusion is refused here, and a mask that
    does not fit its fusion's `ranks` when it is applied.
    """
    paths = _fusion_paths(variables)
    if path not in paths:
        raise UserError(f"There is no fusion at the path {path}. Choose from: {', '.join(map(str, paths))}.")
    masks = traverse_util.flatten_dict(variables.get("masks", {})) | {(*path, "rank"): jnp.asarray(mask, jnp.float32)}
    return {**variables, "masks": traverse_util.unflatten_dict(masks)}


def _fusion_paths(variables: Variables) -> list[tuple[str, ...]]:
    """Knows a fusion by its projections or its output layer. Variables with neither can only be a bare core's."""
    endings = [("q", "part0", "kernel"), ("v", "part0", "kernel"), ("output_kernel",)]
    names = traverse_util.flatten_dict(variables.get("params", {}))
    paths = {name[: -len(ending)] for name in names for ending in endings if name[-len(ending) :] == ending}
    return sorted(paths) or [()]


def _probes(size: int) -> Array:
    """Returns each unit vector, and then zero."""
    return jnp.eye(size + 1, size)


def _affine_map(function: Callable[[Array], Any], size: int) -> Array:
    responses = function(_probes(size))
    return responses.at[:-1].add(-responses[-1])


def _without_activations(fusion: Fusion) -> Fusion:
    linear = fusion.clone(activation="none", core_activation="none", dtype=jnp.float32, parent=None)
    if not linear.bilinear:
        advice = " Its normalize must be false." if getattr(fusion, "normalize", False) else ""
        raise UserError(f"The core of this {type(fusion).__name__} is not bilinear, so it is no tensor.{advice}")
    return linear


def _mcb_form(constants: Mapping[str, Array], size: int) -> tuple[Array, Array, Array]:
    """Is the paper's form: diagonal signs, and a core with a 1 wherever a pair of entries hashes."""
    signs = (1 - 2 * constants[f"{side}_negated"] for side in "qv")
    w_q, w_v = (_probes(len(each)) * each for each in signs)
    _require_room(len(w_q), len(w_v), size)
    core = jax.nn.one_hot((constants["q_hashes"][:, None] + constants["v_hashes"]) % size, size)
    return w_q, w_v, jnp.pad(core, [(0, 1), (0, 1), (0, 0)])


def _require_room(*shape: int) -> None:
    if np.prod(shape) > MAX_ENTRIES:
        raise UserError(f"A tensor of shape {shape} is too large to form: the limit is {MAX_ENTRIES:,} entries.")
