import functools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mutan_jax import answer_loss, load_config, make_model
from mutan_jax.models import BagEncoder, Normalization

RANDOM = np.random.default_rng(0)
TOKENS = RANDOM.integers(1, 9, (8, 6)) * (np.arange(6) < RANDOM.integers(1, 7, (8, 1)))
FEATURES = RANDOM.normal(size=(8, 5, 12)).astype(np.float32)


@functools.cache
def build(*overrides):
    model = make_model(load_config("tiny_vqa", dict(overrides)), words=9, answers=4)
    variables = jax.jit(model.init)(jax.random.key(0), TOKENS, FEATURES)
    return jax.jit(functools.partial(model.apply, jax.tree.map(lambda x: 3 * x, variables)))


@given(st.integers(0, 2**16), st.integers(0, 7), st.booleans())
def test_an_answer_does_not_depend_on_the_rest_of_its_batch(seed, place, dropout):
    rows = np.random.default_rng(seed).integers(8, size=8)
    keys = jax.random.split(jax.random.key(0), 8)

    def logits(rows):
        return build()(TOKENS[rows], FEATURES[rows], keys=keys[rows] if dropout else None).logits

    np.testing.assert_allclose(logits(rows)[place], logits(rows[[place]])[0], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("glimpses", [0, 2])
def test_masked_regions_count_for_nothing(glimpses):
    apply, mask = build(("model.glimpses", glimpses)), np.broadcast_to(np.arange(5) < 3, (8, 5))
    padded, short = apply(TOKENS, np.where(mask[..., None], FEATURES, np.nan), mask), apply(TOKENS, FEATURES[:, :3])
    np.testing.assert_allclose(padded.logits, short.logits, rtol=1e-4, atol=1e-5)
    if glimpses:
        np.testing.assert_allclose(padded.attention, np.pad(short.attention, [(0, 0), (0, 0), (0, 2)]), atol=1e-6)


@pytest.mark.parametrize(("attention", "head"), [("mlb", "mutan"), ("dense_tucker", "mlb"), ("mutan", "dense_tucker")])
def test_any_fusion_stands_in_either_place_with_three_glimpses_in_bfloat16(attention, head):
    apply = build(
        ("model.attention.kind", attention), ("model.fusion.kind", head), ("model.glimpses", 3), ("dtype", "bfloat16")
    )
    output = apply(TOKENS, FEATURES)
    assert (output.logits.shape, output.logits.dtype, output.attention.shape) == ((8, 4), np.float32, (8, 3, 5))
    assert np.isfinite(output.logits).all()
    np.testing.assert_allclose(output.attention.sum(axis=-1), 1, atol=1e-5)


def test_a_blind_model_ignores_the_image():
    blind, seeing = build(("features.blind", True)), build()
    np.testing.assert_array_equal(blind(TOKENS, FEATURES).logits, blind(TOKENS, -FEATURES).logits)
    assert not np.allclose(seeing(TOKENS, FEATURES).logits, seeing(TOKENS, -FEATURES).logits)


def test_the_bag_sums_the_words_and_not_the_padding():
    table = np.arange(8, dtype=np.float32).reshape(4, 2)
    summed = BagEncoder(words=4, size=2).apply({"params": {"embedding": table}}, np.array([[1, 3, 3, 0]]))
    np.testing.assert_array_equal(summed, [[14, 17]])


def test_normalization_centres_each_channel_after_the_square_root():
    features, module = FEATURES * 9 + 4, Normalization(sqrt=True, standardize=True)
    actual = module.apply({"constants": module.fit([features[:3], features[3:]])}, features)
    roots = np.copysign(np.abs(features) ** 0.5, features)
    centred = roots - roots.mean(axis=(0, 1))
    np.testing.assert_allclose(actual, centred / centred.std(), atol=1e-5)


def test_unit_length_scales_each_vector_and_leaves_zero_alone():
    actual = Normalization(unit_length=True).apply({}, np.array([[300, -400], [0, 0]], np.float16))
    np.testing.assert_allclose(actual, [[0.6, -0.8], [0, 0]], rtol=1e-6)


def test_the_answer_loss_is_the_cross_entropy_of_the_smoothed_target():
    probabilities = np.array([0.5, 0.3, 0.2])
    loss = answer_loss(np.log(probabilities)[None] + 7, np.array([[2, 0]]), np.array([[0.75, 0.25]]), smoothing=0.3)
    np.testing.assert_allclose(loss, [-np.log(probabilities) @ [0.275, 0.1, 0.625]], rtol=1e-5)
