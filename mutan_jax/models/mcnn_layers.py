"""m-CNN's layers as pure functions, and the schedule on which those above the join run over pairs.

A sentence is a list with one array per position. It may end early, where all that follows is zeros. Layers return
their output before the ReLU, so that the image's part can still be added.
"""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from mutan_jax.nn.backend import for_cpu
from mutan_jax.nn.precision import at_least_float32

WINDOW = 3

Sentence = Sequence[Float[Array, "batch c"]]
Layer = Callable[[Sentence], Sentence]


def pooled_convolution(
    x: Sentence, kernel: Float[Array, "window c k"], bias: Float[Array, "k"], positions: int
) -> Sentence:
    """Returns the larger of each two convolved windows, up to `positions` times, and -inf where both gates are shut.

    A gate is shut where its window is all zeros. The ReLU is monotonic, so it may follow the pooling.
    """
    windows = [slice(start, start + WINDOW) for start in range(min(len(x), 2 * positions))]
    convolved = _convolved(x, windows, kernel)
    filled = [(vector != 0).any(axis=-1, keepdims=True) for vector in x]
    gates = (functools.reduce(jnp.logical_or, filled[window]) for window in windows)
    gated = [jnp.where(gate, each, -jnp.inf) for gate, each in zip(gates, convolved, strict=True)]
    return [functools.reduce(_larger, gated[start : start + 2]) + bias for start in range(0, len(gated), 2)]


def hidden_layer(x: Sentence, kernel: Float[Array, "positions c h"], bias: Float[Array, "h"]) -> Sentence:
    """Returns the MLP's hidden layer, as one position."""
    return [_matmul(x, kernel) + bias]


def through(layers: Sequence[Layer], x: Sentence) -> Sentence:
    for layer in layers:
        x = [jax.nn.relu(vector) for vector in layer(x)]
    return x


def pair_scores(
    above: Sequence[Layer],
    text: Float[Array, "captions positions c"],
    image: Float[Array, "#captions images c"],
    readout: Float[Array, "captions h"],
) -> Float[Array, "captions images"]:
    """Adds the two parts of the joining layer, and runs the layers `above` it, on little but the open positions.

    Captions go in chunks of similar length, and each chunk takes the narrowest branch that holds it. The gradient
    recomputes a chunk in place of keeping its activations, so memory does not grow with the number of pairs.
    """
    (captions, positions, _), images = text.shape, image.shape[1]
    narrower = (1, 2, 3, 4, 5, 6, 7, 8, 10) if for_cpu() else ()  # On an accelerator, a branch waits for the host.
    widths = [width for width in narrower if positions / 4 < width < positions] + [positions]
    lengths = jnp.where(jnp.isneginf(text[..., 0]), 1, jnp.arange(1, positions + 1)).max(axis=-1)
    order = jnp.argsort(lengths)
    chunks = math.ceil(captions / _chunk_captions(images, bool(above)))
    rows = jnp.pad(order, (0, -captions % chunks), mode="edge").reshape(chunks, -1)
    # Checkpoints inside the switch too, or each branch would hand on zeros in place of the others' activations.
    branches = [jax.checkpoint(functools.partial(_chunk_scores, above, width)) for width in widths]

    @jax.checkpoint
    def chunk(operands: tuple[Array, Array, Array | None, Array]) -> Array:
        branch, text, own_images, readout = operands
        return jax.lax.switch(branch, branches, text, image if own_images is None else own_images, readout)

    narrowest = (lengths[rows].max(axis=-1, keepdims=True) > jnp.array(widths)).sum(axis=-1)
    scores = jax.lax.map(chunk, (narrowest, text[rows], None if len(image) == 1 else image[rows], readout[rows]))
    return scores.reshape(-1, images)[jnp.argsort(order)]


def _chunk_scores(above: Sequence[Layer], width: int, text: Array, image: Array, readout: Array) -> Array:
    image = image.swapaxes(0, 1)  # XLA's CPU sums over a first axis many times faster than over a middle one.
    joined = [jax.nn.relu(part + image).reshape(-1, image.shape[-1]) for part in jnp.unstack(text[:, :width], axis=1)]
    (hidden,) = through(above, joined)
    return jnp.einsum("nbh,bh->bn", at_least_float32(hidden).reshape(len(image), len(text), -1), readout)


def _chunk_captions(images: int, has_matmuls: bool) -> int:
    """A CPU is fastest while a chunk stays in its cache; an accelerator needs work to fill it."""
    pairs = (512 if has_matmuls else 128) if for_cpu() else 32_768
    return max(1, pairs // images)


def _convolved(x: Sentence, windows: Sequence[slice], kernel: Float[Array, "window c k"]) -> Sentence:
    """A CPU is fastest with a matmul for each window, which copies nothing. An accelerator takes one for all."""
    if for_cpu():
        return [_matmul(x[window], kernel) for window in windows]
    padded = jnp.pad(jnp.stack(list(x)), [(0, WINDOW - 1), (0, 0), (0, 0)])
    taps = [padded[tap : tap + len(windows)] for tap in range(WINDOW)]
    return jnp.unstack(_matmul(taps, kernel))


def _matmul(x: Sentence, kernel: Float[Array, "positions c k"]) -> Float[Array, "batch k"]:
    return jnp.concatenate(list(x), axis=-1) @ kernel[: len(x)].reshape(-1, kernel.shape[-1])


def _larger(first: Array, second: Array) -> Array:
    return jnp.where(first >= second, first, second)  # Its gradient is cheaper than that of `maximum`.
