"""Ranking losses, negatives and recall, against loops that spell out their definitions."""

import itertools
import math

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mutan_jax import batch_scores, hardest_hinge_loss, hinge_loss, negatives_mask, sampled_hinge_loss, softmax_loss
from mutan_jax.metrics import recall
from mutan_jax.metrics.ranking import ranks_in_blocks, recall_of_ranks
from mutan_jax.models import Matcher

seeds = st.integers(0, 2**31)


def batch(seed):
    random = np.random.default_rng(seed)
    return random.standard_normal((5, 5), np.float32), random.random((5, 5)) < random.random()


def gaps(scores, mask, i):
    """Each negative's score less pair i's, in one direction and then in the other."""
    others = [j for j in range(len(scores)) if j != i]
    return [[s[i, j] - s[i, i] for j in others if m[i, j]] for s, m in [(scores, mask), (scores.T, mask.T)]]


@pytest.mark.parametrize(
    ("loss", "definition"),
    [
        (hinge_loss, lambda gaps: sum(max(0, 0.3 + gap) for gap in gaps)),
        (hardest_hinge_loss, lambda gaps: max([0, *(0.3 + gap for gap in gaps)])),
        (softmax_loss, lambda gaps: math.log(1 + sum(math.exp(gap / 0.3) for gap in gaps))),
    ],
)
@given(seed=seeds)
def test_a_loss_equals_its_definition(loss, definition, seed):
    scores, mask = batch(seed)
    expected = [sum(map(definition, gaps(scores, mask, i))) for i in range(5)]
    np.testing.assert_allclose(jax.jit(loss)(scores, mask, 0.3), expected, rtol=1e-5, atol=1e-5)


def test_the_sampled_hinge_takes_one_negative_each_way_and_all_equally_often():
    scores, mask = batch(4)
    keys = jax.random.split(jax.random.key(0), 4000)
    draws = np.asarray(jax.jit(jax.vmap(lambda key: sampled_hinge_loss(scores, mask, key, 2.0)))(keys))
    for i in range(5):
        hinges = [[max(0, 2 + gap) for gap in way] or [0] for way in gaps(scores, mask, i)]
        possible = np.array([sum(pair) for pair in itertools.product(*hinges)])
        assert np.abs(draws[:, i, None] - possible).min(axis=1).max() < 1e-5
        assert draws[:, i].mean() == pytest.approx(possible.mean(), abs=0.1)
    assert draws.std(axis=0).max() > 0.3


@pytest.mark.parametrize(
    "loss", [hinge_loss, hardest_hinge_loss, softmax_loss, lambda *a: sampled_hinge_loss(*a, jax.random.key(0))]
)
def test_captions_of_one_image_are_no_negatives_of_each_other(loss):
    scores, same_image = 5 * batch(0)[0], negatives_mask(np.full(5, 7))
    value, gradient = jax.jit(jax.value_and_grad(lambda s: loss(s, same_image).sum()))(scores)
    assert (value, np.abs(gradient).max()) == (0, 0)


class DotProduct(Matcher):
    def encode_text(self, tokens, keys=None):
        return tokens

    encode_image = encode_text

    def scores(self, text, image, keys=None):
        return (text[:, None] * image).sum(axis=-1)


@pytest.mark.parametrize(
    ("negatives", "similar", "expected"),
    [
        (0, 0, ["2345", "2345", "01345", "01245", "01235", "01234"]),
        (2, 0, ["2", "23", "34", "45", "05", "01"]),
        (2, 1, ["5", "25", "34", "24", "35", "01"]),
    ],
)
def test_negatives_are_the_next_pairs_and_the_nearest_images_but_never_the_same_image(negatives, similar, expected):
    angles = np.radians([0, 0, 130, 170, 200, 330])
    pairs = {
        "tokens": np.random.default_rng(0).standard_normal((6, 2), np.float32),
        "features": np.float32(np.stack([np.cos(angles), np.sin(angles)], axis=1)),
        "images": np.array([9, 9, 1, 2, 3, 4]),
    }
    scores, mask = jax.jit(lambda pairs: batch_scores(DotProduct(), {}, pairs, None, negatives, similar))(pairs)
    assert ["".join(map(str, np.flatnonzero(row))) for row in mask] == expected
    used = np.asarray(mask) | np.eye(6, dtype=bool)
    np.testing.assert_allclose(scores[used], (pairs["tokens"] @ pairs["features"].T)[used], atol=1e-6)


@given(seed=seeds, images=st.integers(1, 15), extra=st.integers(0, 20), rows=st.integers(1, 9))
def test_recall_equals_sorting_with_the_wrong_candidate_first_in_a_tie(seed, images, extra, rows):
    random = np.random.default_rng(seed)
    owners = random.permutation(np.r_[np.arange(images), random.integers(images, size=extra)])
    scores = random.integers(6, size=(len(owners), images))
    right = owners[:, None] == np.arange(images)

    def summary(scores, right):
        ranks = [
            1 + [r for _, r in sorted(zip(-s, rs, strict=True))].index(True)
            for s, rs in zip(scores, right, strict=True)
        ]
        shares = {f"r{k}": 100 * np.mean(np.array(ranks) <= k) for k in (1, 5, 10)}
        return pytest.approx(shares | {"median_rank": np.median(ranks)})

    expected = {"sentence_retrieval": summary(scores.T, right.T), "image_retrieval": summary(scores, right)}
    blocks = [(scores[start : start + rows], owners[start : start + rows]) for start in range(0, len(owners), rows)]
    assert recall(scores, owners) == expected == recall_of_ranks(ranks_in_blocks(lambda: blocks, images))


@pytest.mark.parametrize("score", [0.5, np.nan, np.inf, -np.inf])
def test_a_constant_scorer_gets_nothing(score):
    assert recall(np.full((100, 20), score), np.arange(100) // 5) == {
        "sentence_retrieval": {"r1": 0, "r5": 0, "r10": 0, "median_rank": 96},
        "image_retrieval": {"r1": 0, "r5": 0, "r10": 0, "median_rank": 20},
    }
