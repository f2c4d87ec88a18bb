"""The rows of a batch that do not count."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from mutan_jax.aliases import Batch


def fill_masked_rows(batch: Batch) -> Batch:
    """Overwrites the rows where `batch["valid"]` is false with a valid row, or with zeros if there is none.

    Masking the loss is not enough: a NaN in the inputs comes back in the gradient, as 0 * NaN.
    """
    if "valid" not in batch:
        return batch
    valid = valid_rows(batch)

    def filled(x: Array) -> Array:
        if jnp.shape(x)[:1] != valid.shape:
            return x
        x = jnp.asarray(x)
        row = jnp.where(valid.any(), x[valid.argmax()], jnp.zeros_like(x[0]))
        return jnp.where(jnp.expand_dims(valid, range(1, x.ndim)), x, row)

    return {**jax.tree.map(filled, dict(batch)), "valid": valid}


def valid_rows(batch: Batch) -> Bool[Array, "batch"]:
    """Returns `batch["valid"]`, which is all true by default."""
    arrays = jax.tree.leaves({name: rows for name, rows in batch.items() if name != "valid"})
    size = len(arrays[0] if arrays else batch["valid"])
    valid = jnp.asarray(batch.get("valid", jnp.ones(size, bool)))
    if valid.shape != (size,) or valid.dtype != bool:
        raise ValueError(f'batch["valid"] must be one boolean per row, {(size,)}, not {valid.dtype} {valid.shape}.')
    return valid
