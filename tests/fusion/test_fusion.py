import functools
import zlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from mutan_jax.fusion import DenseTucker, Mlb, Mutan, core_of_slices, dense_core, identity_core, rank_core, rank_terms
from mutan_jax.nn.dropout import keep_mask

SIZES = {"q_size": 4, "v_size": 5, "core_size": 6}
FUSIONS = {"mutan": Mutan(**SIZES, rank=3), "dense": DenseTucker(**SIZES), "mlb": Mlb(size=5)}


def normal(seed, *shapes):
    random = np.random.default_rng(seed)
    return [random.normal(size=shape).astype(np.float32) for shape in shapes]


def assert_close(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def flops(function, *shapes):
    operands = (jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes)
    return jax.jit(function).lower(*operands).cost_analysis()["flops"]


@settings(max_examples=15)
@given(mutually_broadcastable_shapes(num_shapes=2, max_dims=3, max_side=7), st.integers(0, 2**16))
def test_both_cores_are_equation_8_however_the_leading_axes_broadcast(shapes, seed):
    q_shape, v_shape = shapes.input_shapes
    q, v, m, n, readout = normal(seed, (*q_shape, 4), (*v_shape, 5), (4, 3, 6), (5, 3, 6), (6, 2))
    terms = np.stack([(q @ m[:, r]) * (v @ n[:, r]) for r in range(3)], axis=-2)
    z = terms.sum(axis=-2)

    @jax.jit
    def forms(q, v, m, n, readout):
        dense = core_of_slices(m, n)
        fused = [[rank_core(q, v, m, n, out), dense_core(q, v, dense, out)] for out in (None, readout)]
        return rank_terms(q, v, m, n), *fused

    jax.tree.map(assert_close, forms(q, v, m, n, readout), (terms, [z, z], [z @ readout, z @ readout]))


def test_mlb_is_the_dense_core_set_to_the_identity():
    q, v = normal(0, (3, 4), (3, 4))
    core = np.zeros((4, 4, 4), np.float32)
    np.fill_diagonal(core, 1)
    assert_close(identity_core(q, v), dense_core(q, v, core))


def test_the_contraction_order_follows_from_the_shapes():
    factors, one, many = [(310, 5, 510)] * 2, (100, 1, 310), (100, 196, 310)
    one_product_per_region = 2 * 100 * 196 * 310 * 510
    assert flops(rank_core, one, many, *factors) < 1.1 * one_product_per_region
    assert flops(rank_core, many, one, *factors) < 1.1 * one_product_per_region
    assert flops(rank_core, one, many, *factors, (510, 2)) < 0.1 * one_product_per_region
    assert flops(rank_core, (100, 310), (100, 310), *factors) < 1.1 * 2 * (2 * 100 * 310 * 5 * 510)


def with_random_params(module, *inputs):
    """Biases start at zero, where they would hide a mistake."""
    leaves, tree = jax.tree.flatten(jax.eval_shape(module.init, jax.random.key(0), *inputs))
    return tree.unflatten([0.5 * leaf for leaf in normal(1, *(leaf.shape for leaf in leaves))])


@pytest.mark.parametrize("dropout", [False, True])
@pytest.mark.parametrize("name", FUSIONS)
@settings(max_examples=10)
@given(seed=st.integers(0, 2**16))
def test_reordered_attention_equals_a_question_repeated_per_region(name, dropout, seed):
    fast, plain = attention_pair(name, dropout)
    q, v, cotangent = normal(seed, (3, 1, 7), (3, 40, 8), (3, 40, 2))
    params = with_random_params(FUSIONS[name].clone(outputs=2), q, v)["params"]
    keys = jax.random.split(jax.random.key(seed), 3) if dropout else None
    jax.tree.map(assert_close, fast(params, q, v, keys, cotangent), plain(params, q, v, keys, cotangent))


@functools.cache
def attention_pair(name, dropout):
    """Returns the module and a plain definition of it, each compiled to give its value and its gradients."""
    module = FUSIONS[name].clone(outputs=2)

    def fast(params, q, v, keys):
        return module.apply({"params": params}, q, v, keys)

    def plain(params, q, v, keys):
        def drop(x, *site):
            return x * (mask_at(site, x, keys) if dropout else 1)

        def project(x, side):
            return jnp.tanh(drop(x, side, "dropout") @ params[side]["part0"]["kernel"] + params[side]["part0"]["bias"])

        q, v = jnp.repeat(project(q, "q"), v.shape[1], axis=1), project(v, "v")
        if name == "mutan":
            m, a, n, b = (params[key] for key in ("m", "m_bias", "n", "n_bias"))
            z = sum((q @ m[:, r] + a[r]) * (v @ n[:, r] + b[r]) for r in range(3))
        elif name == "dense":
            z = (q[..., :, None, None] * v[..., None, :, None] * params["core"]).sum((-3, -2)) + params["core_bias"]
        else:
            z = jnp.tanh(q * v)
        return drop(z, "dropout") @ params["output_kernel"] + params["output_bias"]

    def with_gradients(function):
        def both(params, q, v, keys, cotangent):
            value, pull_back = jax.vjp(lambda *inputs: function(*inputs, keys), params, q, v)
            return value, pull_back(cotangent)

        return jax.jit(both)

    return with_gradients(fast), with_gradients(plain)


def mask_at(site, x, keys):
    number = zlib.crc32("/".join(site).encode())
    return 2 * jax.vmap(lambda key: keep_mask(jax.random.fold_in(key, number), 0.5, x.shape[1:]))(keys)


def test_the_rank_terms_are_available_and_sum_to_the_fused_vector():
    q, v = normal(0, (2, 1, 7), (1, 9, 8))
    z, extras = FUSIONS["mutan"].apply(with_random_params(FUSIONS["mutan"], q, v), q, v, mutable="intermediates")
    (terms,) = extras["intermediates"]["rank_terms"]
    assert terms.shape == (2, 9, 3, 6)
    assert_close(terms.sum(axis=-2), z)
