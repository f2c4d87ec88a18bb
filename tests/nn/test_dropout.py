import jax
import numpy as np
import pytest

from mutan_jax.nn.dropout import Dropout


def apply_dropout(rate, keys, size=20_001):
    return np.asarray(Dropout(rate).apply({}, np.ones((len(keys), size), np.float32), keys))


@pytest.mark.parametrize("rate", [0.5, 0.25, 0.125, 0.1, 0.9])
def test_values_drop_independently_at_the_rate_and_the_mean_is_kept(rate):
    x = apply_dropout(rate, jax.random.split(jax.random.key(0), 16))
    assert (x == 0).mean() == pytest.approx(rate, abs=0.005)
    assert x.max() == pytest.approx(1 / (1 - rate), rel=1e-3)
    for neighbours in [(x[:, 1:], x[:, :-1]), (x[1:], x[:-1]), (x[:, 32:], x[:, :-32])]:
        assert abs(np.corrcoef(*map(np.ravel, neighbours))[0, 1]) < 0.01


def test_a_mask_follows_its_key_wherever_the_row_stands():
    keys, order = jax.random.split(jax.random.key(0), 5), np.array([4, 0, 2])
    np.testing.assert_array_equal(apply_dropout(0.5, keys[order]), apply_dropout(0.5, keys)[order])


def test_a_single_key_is_refused():
    with pytest.raises(ValueError, match="one key per row"):
        Dropout(0.5).apply({}, np.ones((3, 4)), jax.random.key(0))
