"""Factors of an equation that are masked, fixed, shared or started in a way of their own."""

import jax
import numpy as np
import pytest

from mutan_jax.errors import UserError
from mutan_jax.fusion import Einsum, cost

Q, V = np.random.default_rng(0).normal(size=(2, 5, 4)).astype(np.float32)
BLOCKS = np.broadcast_to(np.kron(np.eye(2), np.ones((2, 2)))[..., None], (4, 4, 3)).astype(bool)


def core_of(equation, sizes="q=4,v=4,o=3", **fields):
    module = Einsum(equation=equation, sizes=sizes, **fields)
    variables = jax.jit(lambda key: module.init(key, Q, V, method="join"))(jax.random.key(0))
    return jax.jit(lambda variables: module.apply(variables, Q, V, method="join")), variables


@pytest.mark.parametrize(
    "masks",
    [
        "T: q // 2 == v // 2",
        "T: 0 <= q < 2 and v < 2 or not (q < 2 or v < 2)",
        {"T": lambda q, v, o: q // 2 == v // 2},
        {"T": BLOCKS},
    ],
    ids=["text", "logic", "function", "array"],
)
def test_masked_entries_count_for_nothing_and_never_learn(masks):
    apply, variables = core_of("q,v,T=qvo->o", masks=masks)
    expected = np.einsum("bq,bv,qvo->bo", Q, V, variables["params"]["factor_T"] * BLOCKS)
    np.testing.assert_allclose(apply(variables), expected, atol=1e-5)
    gradient = jax.jit(jax.grad(lambda variables: apply(variables).sum()))(variables)["params"]["factor_T"]
    np.testing.assert_array_equal(gradient != 0, BLOCKS)
    masked, dense = (Einsum(equation="q,v,T=qvo->o", sizes="q=4,v=4,o=3", masks=each) for each in (masks, ""))
    assert hash(masked) == hash(masked.clone())
    assert cost(dense, (4,), (4,)).parameters - cost(masked, (4,), (4,)).parameters == 24


def test_a_fixed_identity_core_is_mlbs():
    apply, variables = core_of("q,v,T=qvo->o", "q=4,v=4,o=4", fixed="T", inits="T: identity")
    assert "params" not in variables
    np.testing.assert_allclose(apply(variables), Q * V, atol=1e-6)


def test_terms_of_one_name_share_a_tensor():
    apply, variables = core_of("q,A=qo,v,A=vo->o", inits={"A": jax.nn.initializers.uniform(9)})
    (factor,) = variables["params"].values()
    assert 0 <= factor.min() < 3 < factor.max()
    np.testing.assert_allclose(apply(variables), (Q @ factor) * (V @ factor), rtol=1e-4)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"masks": "T: __import__('os').getcwd()"}, "is no axis"),
        ({"masks": "T: 9**9**9 > q"}, "is no axis"),
        ({"masks": "T: q > 99"}, "keep some"),
        ({"masks": "T: q + v"}, "true or false"),
        ({"masks": "q < v"}, "NAME: VALUE"),
        ({"fixed": "M"}, "Unknown factor 'M'"),
        ({"inits": "T: constant"}, r"constant\(VALUE\)"),
        ({"equation": "q,A=qo,v,A=vo->o", "sizes": "q=4,v=5"}, "shared, but has the shapes"),
    ],
)
def test_a_wrong_factor_is_refused_with_the_cause(fields, message):
    with pytest.raises(UserError, match=message):
        Einsum(**{"equation": "q,v,T=qvo->o", "sizes": "q=4,v=4,o=3"} | fields)
