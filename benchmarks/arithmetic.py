"""The arithmetic that a model cannot do without, and the rate at which this machine multiplies matrices."""

import functools
import math

import numpy as np

from benchmarks.measure import apart, median_seconds
from benchmarks.synthetic import ANSWERS, GRID
from mutan_jax.nn.precision import matmul, matmul_precision
from mutan_jax.training.config import Config

_YARDSTICK = 512, 2400, 2400  # The GRU's matmul.


def training_flops(config: Config, tokens: np.ndarray) -> float:
    """A gradient costs two more matmuls, except that the image features need none. First words meet no state."""
    (per_word, per_state), words = _gru(config), np.count_nonzero(tokens)
    per_image, per_question = _rest(config, folded=False)
    return 3 * (words * per_word + (words - len(tokens)) * per_state) + len(tokens) * (2 * per_image + 3 * per_question)


def evaluation_flops(config: Config, tokens: np.ndarray, images: int) -> float:
    """Counts each distinct word, each distinct prefix that goes on, and each image once."""
    (per_word, per_state), (per_image, per_question) = _gru(config), _rest(config, folded=True)
    prefixes = sum(len(np.unique(tokens[tokens[:, t] != 0, :t], axis=0)) for t in range(1, tokens.shape[1]))
    return len(np.unique(tokens)) * per_word + prefixes * per_state + images * per_image + len(tokens) * per_question


def _gru(config: Config) -> tuple[int, int]:
    encoder = config.model.encoder
    return 6 * encoder.embedding_size * encoder.size, 6 * encoder.size**2


def _rest(config: Config, folded: bool) -> tuple[int, int]:
    """Returns the forward arithmetic of the image's projection, and of all else but the encoder."""
    (*grid, channels), model = GRID, config.model
    head, regions, state = model.fusion, math.prod(grid), model.encoder.size
    per_question = (
        state * head.q_size + (head.q_size + head.v_size) * head.rank * head.core_size + head.core_size * ANSWERS
    )
    if not model.glimpses:
        return 2 * channels * head.v_size, 2 * per_question
    core = model.attention
    outputs = model.glimpses if folded else core.core_size
    per_question += state * core.q_size + (core.q_size + core.v_size) * core.rank * core.core_size
    per_question += regions * (core.v_size * outputs + model.glimpses * channels) + channels * head.v_size
    return 2 * regions * channels * core.v_size, 2 * per_question


@functools.cache
def matrix_rates() -> dict[str, float]:
    """Prints both libraries' GFLOP/s, and returns ours by type."""
    ours, peers = apart(_ours), apart(_peers)
    print(
        "A plain matmul in float32 / bfloat16, GFLOP/s: JAX {:.0f} / {:.0f}, PyTorch {:.0f} / {:.0f}".format(
            *ours, *peers
        )
    )
    return dict(zip(("float32", "bfloat16"), ours, strict=True))


def _ours() -> list[float]:
    import jax
    import jax.numpy as jnp

    def rate(dtype: str) -> float:
        multiply = jax.jit(matmul_precision(dtype)(matmul))
        operands = jnp.ones(_YARDSTICK[:2], dtype), jnp.ones(_YARDSTICK[1:], dtype)
        return 2e-9 * math.prod(_YARDSTICK) / median_seconds(lambda: multiply(*operands).block_until_ready())

    return [rate("float32"), rate("bfloat16")]


def _peers() -> list[float]:
    from benchmarks import peer_runs

    return peer_runs.matrix_rates(_YARDSTICK)
