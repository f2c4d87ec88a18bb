import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from mutan_jax.models import GruEncoder
from mutan_jax.models.gru import Masks, Weights, plain_gru
from mutan_jax.models.packed_gru import plan

WORDS, EMBEDDING, SIZE = 11, 5, 6


def tokens_of(lengths, width, seed=0):
    words = np.random.default_rng(seed).integers(1, WORDS, (len(lengths), width), dtype=np.int32)
    return words * (np.arange(width) < np.array(lengths)[:, None])


def test_the_plain_schedule_is_the_cell_of_skip_thoughts_with_six_held_masks():
    random, lengths = np.random.default_rng(0), [3, 1, 4]
    shapes = (WORDS, EMBEDDING), (3, EMBEDDING, SIZE), (3, SIZE), (3, SIZE, SIZE)
    weights = Weights(*(random.normal(size=shape).astype(np.float32) for shape in shapes))
    masks = Masks(*((random.random((3, 3, size)) > 0.25) / np.float32(0.75) for size in (EMBEDDING, SIZE)))
    tokens = tokens_of(lengths, 5)
    (wr, wz, wn), (br, bz, bn), (ur, uz, un) = weights[1:]
    for row, actual in enumerate(plain_gru(weights, tokens, masks)):
        (m1, m2, m3), (m4, m5, m6), h = masks.input[:, row], masks.state[:, row], np.zeros(SIZE)
        for x in weights.embedding[tokens[row, : lengths[row]]]:
            r = 1 / (1 + np.exp(-((m1 * x) @ wr + br + (m4 * h) @ ur)))
            z = 1 / (1 + np.exp(-((m2 * x) @ wz + bz + (m5 * h) @ uz)))
            h = (1 - z) * np.tanh((m3 * x) @ wn + bn + r * ((m6 * h) @ un)) + z * h
        np.testing.assert_allclose(actual, h, atol=1e-5)


@functools.cache
def value_and_gradient(packed, dtype=jnp.float32):
    encoder = GruEncoder(WORDS, EMBEDDING, SIZE, packed=packed, dtype=dtype)

    def both(variables, tokens, keys, cotangent):
        value, pull_back = jax.vjp(lambda variables: encoder.apply(variables, tokens, keys), variables)
        return value, pull_back(cotangent)

    return jax.jit(both)


def arguments(tokens, seed, dropout):
    random = np.random.default_rng(seed)
    shapes = jax.eval_shape(GruEncoder(WORDS, EMBEDDING, SIZE).init, jax.random.key(0), tokens[:, :1])
    variables = jax.tree.map(lambda leaf: random.normal(0, 0.5, leaf.shape).astype(np.float32), shapes)
    keys = jax.random.split(jax.random.key(seed), len(tokens)) if dropout else None
    return variables, tokens, keys, random.normal(size=(len(tokens), SIZE)).astype(np.float32)


def assert_schedules_agree(tokens, seed, dropout=True):
    packed, plain = (value_and_gradient(flag)(*arguments(tokens, seed, dropout)) for flag in (True, False))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4), packed, plain)


# 70 rows of up to 26 words reach several large blocks, and the steps that are left over.
@pytest.mark.parametrize(("batch", "width", "dropout"), [(1, 4, True), (3, 1, True), (7, 9, False), (70, 26, True)])
@given(data=st.data())
def test_packed_equals_plain_in_value_and_gradient_for_any_lengths(batch, width, dropout, data):
    shortest, longest = sorted(data.draw(st.tuples(*[st.integers(0, width)] * 2)))
    lengths = data.draw(st.lists(st.integers(shortest, longest), min_size=batch, max_size=batch))
    seed = data.draw(st.integers(0, 2**16))
    assert_schedules_agree(tokens_of(lengths, width, seed), seed, dropout)


@pytest.mark.parametrize(
    "lengths", [[26] * 70, [1] * 70, [0] * 70, [1] * 69 + [26]], ids=["full", "one", "none", "lone"]
)
def test_packed_equals_plain_at_the_extremes(lengths):
    assert_schedules_agree(tokens_of(lengths, 26), seed=0)


@functools.cache
def encoded(many):
    return jax.jit(functools.partial(GruEncoder(WORDS, EMBEDDING, SIZE, packed=False).apply, many=many))


# 3,000 rows reach the large blocks, and two words make most openings shared.
@pytest.mark.parametrize(("batch", "width"), [(1, 3), (9, 4), (3000, 7)])
@given(seed=st.integers(0, 2**16), words=st.integers(2, WORDS))
def test_shared_openings_give_the_plain_states(batch, width, seed, words):
    variables, tokens, *_ = arguments(np.random.default_rng(seed).integers(0, words, (batch, width)), seed, False)
    np.testing.assert_allclose(encoded(True)(variables, tokens), encoded(False)(variables, tokens), atol=1e-5)


def test_padding_may_stand_anywhere_in_a_row():
    assert_schedules_agree(np.random.default_rng(0).permuted(tokens_of(range(2, 9), 9), axis=1), seed=0, dropout=False)


@given(st.lists(st.integers(0, 9), min_size=12, max_size=12))
@example([9] * 12)
def test_the_plan_reads_each_word_once_in_order_in_the_fewest_steps(lengths):
    tokens = tokens_of(lengths, 9)
    schedule = jax.device_get(jax.jit(plan, static_argnums=1)(tokens, 5))
    assert schedule.steps == max(*lengths, np.ceil(sum(lengths) / 5))
    for row, length in enumerate(lengths):
        (slots,) = np.nonzero(schedule.rows == row)
        assert list(schedule.tokens[slots]) == list(tokens[row, :length])
        assert len(set(slots // 5)) == length


def test_bfloat16_stays_near_float32_and_gives_float32_gradients():
    inputs = arguments(tokens_of(range(1, 8), 9), seed=0, dropout=False)
    half, full = value_and_gradient(True, jnp.bfloat16)(*inputs), value_and_gradient(True)(*inputs)
    for actual, expected in zip(jax.tree.leaves(half), jax.tree.leaves(full), strict=True):
        assert actual.dtype == jnp.float32
        assert 0 < np.linalg.norm(actual - expected) < 0.05 * np.linalg.norm(expected)


def test_the_six_masks_differ_and_each_drops_a_quarter():
    encoder, tokens = GruEncoder(WORDS, 400, 400), tokens_of([1] * 10, 1)
    keys = jax.random.split(jax.random.key(0), 10)
    variables = jax.jit(encoder.init)(jax.random.key(0), tokens)
    _, extras = encoder.apply(variables, tokens, keys, capture_intermediates=lambda module, _: module.name is not None)
    masks = np.array(jax.tree.leaves(extras)).reshape(6, -1) == 0
    np.testing.assert_allclose(masks.mean(axis=1), 0.25, atol=0.03)
    np.testing.assert_allclose(np.corrcoef(masks), np.eye(6), atol=0.06)
