"""Every fusion, against other people's outputs and plain definitions, and under JAX's transformations."""

import json

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mutan_jax import load_config, make_model
from mutan_jax.fusion import FUSIONS, Block, BlockTucker, Concat, LinearSum, Mcb, Mfb, Mfh, cost
from mutan_jax.fusion.registry import BUILT_IN
from tests.fusion.test_fusion import assert_close, normal
from tests.toy import REFERENCE

SMALL = {
    "mutan": {"q_size": 4, "v_size": 5, "core_size": 6, "rank": 3},
    "dense_tucker": {"q_size": 4, "v_size": 5, "core_size": 6},
    "einsum": {"equation": "q,qra,v,vrb,rabo->ro", "sizes": "q=4,v=5,r=2,a=3,b=2,o=3"},
    "block": {"size": 7, "chunks": 3, "rank": 2},
    "block_tucker": {"size": 7, "chunks": 3},
    "concat": {},
}


def small(kind, **changes):
    return FUSIONS[kind](**SMALL.get(kind, {"size": 6}) | changes)


def random_variables(fusion, *inputs):
    """Biases start at zero, where they would hide a mistake."""
    variables = jax.jit(fusion.init)(jax.random.key(0), *inputs)
    leaves, tree = jax.tree.flatten(variables.get("params", {}))
    return variables | {"params": tree.unflatten([0.5 * leaf for leaf in normal(1, *(x.shape for x in leaves))])}


def reference_case(name):
    case = np.load(REFERENCE / f"fusions/{name}.npz")
    options = json.loads(str(case["options"]))

    def weights(layer):
        return case[f"param/{layer}.weight"].T, case[f"param/{layer}.bias"]

    def projection(side):
        layers = [f"linear{side}_0", f"linear{side}_1"] if name == "mfh" else [f"linear{side}"]
        kernel, bias = (np.concatenate(parts, axis=-1) for parts in zip(*map(weights, layers), strict=True))
        return {"part0": {"kernel": kernel, "bias": bias}}

    params = {"q": projection(0), "v": projection(1)}
    params["output_kernel"], params["output_bias"] = weights("linear_out")
    for suffix, chunks, size in [("_longer", (0, 1), 5), ("", (2,), 4)]:
        for side, factor in enumerate("mn" if name == "block" else ""):
            kernels, biases = zip(*(weights(f"merge_linears{side}.{chunk}") for chunk in chunks), strict=True)
            params[factor + suffix] = np.reshape(kernels, (-1, size, 2, size))
            params[f"{factor}_bias{suffix}"] = np.reshape(biases, (-1, 2, size))
        if name == "blocktucker":
            cores = [case[f"param/bilinears.{chunk}.weight"] for chunk in chunks]
            params[f"core{suffix}"] = np.moveaxis(cores, 1, -1)
            params[f"core_bias{suffix}"] = np.stack([case[f"param/bilinears.{chunk}.bias"] for chunk in chunks])
    kind = {"block": Block, "blocktucker": BlockTucker, "mfb": Mfb, "mfh": Mfh, "linearsum": LinearSum}[name]
    sizes = {key: options[key] for key in ("chunks", "rank", "factor") if key in options}
    return kind(outputs=5, size=options["mm_dim"], **sizes), {"params": params}, case


@pytest.mark.parametrize("name", ["block", "blocktucker", "mfb", "mfh", "linearsum"])
def test_a_fusion_gives_the_output_of_the_authors_library(name):
    fusion, variables, case = reference_case(name)
    assert_close(jax.jit(fusion.apply)(variables, case["x0"], case["x1"]), case["output"])


@pytest.mark.parametrize("size", [7, 8])
def test_mcb_is_the_sketch_of_the_outer_product(size):
    fusion, (q, v) = Mcb(size=size, normalize=False), normal(0, (2, 1, 11), (3, 13))
    variables = jax.jit(fusion.init)(jax.random.key(0), q, v)
    drawn, expected = jax.device_get(variables["constants"]), np.zeros((2, 3, size))
    assert list(variables) == ["constants"]
    assert (len(set(drawn["v_hashes"])) > 3, set(drawn["q_negated"])) == (True, {0, 1})
    assert not np.array_equal(drawn["q_hashes"], drawn["v_hashes"][:11])
    for i, j in np.ndindex(11, 13):
        sign = (-1) ** (drawn["q_negated"][i] + drawn["v_negated"][j])
        expected[..., (drawn["q_hashes"][i] + drawn["v_hashes"][j]) % size] += sign * q[..., i] * v[..., j]
    assert_close(jax.jit(fusion.apply)(variables, q, v), expected)


def test_concat_is_one_linear_layer():
    q, v = normal(0, (2, 1, 3), (4, 5))
    variables = random_variables(Concat(outputs=2), q, v)
    joined = np.concatenate([np.broadcast_to(q, (2, 4, 3)), np.broadcast_to(v, (2, 4, 5))], axis=-1)
    params = variables["params"]
    assert_close(Concat(outputs=2).apply(variables, q, v), joined @ params["output_kernel"] + params["output_bias"])


@pytest.mark.parametrize("kind", sorted(BUILT_IN))
def test_every_fusion_works_under_jit_grad_jvp_vmap_and_bfloat16_and_at_zero(kind):
    fusion, (q, v, direction) = small(kind, outputs=2), normal(2, (3, 1, 7), (3, 4, 8), (3, 4, 8))
    variables, keys = random_variables(fusion, q, v), jax.random.split(jax.random.key(0), 3)

    def apply(params, q, v, keys=None, module=fusion):
        return module.apply(variables | {"params": params}, q, v, keys)

    @jax.jit
    def transformed(params, q, v):
        value, tangent = jax.jvp(lambda v: apply(params, q, v), [v], [direction])
        by_pair = jax.vmap(jax.vmap(apply, (None, None, 0)), (None, 0, 0))(params, q[:, 0], v)
        slope = jax.grad(lambda v: apply(params, q, v).sum())(v)
        half = apply(params, q, v, module=fusion.clone(dtype=jnp.bfloat16))
        gradients = jax.grad(lambda *inputs: apply(*inputs, keys).sum(), (0, 1, 2))(params, q, v)
        return value, by_pair, (tangent.sum(), (slope * direction).sum()), half, gradients

    value, by_pair, (forward, backward), half, gradients = transformed(variables["params"], q, v)
    assert value.shape == (3, 4, 2)
    assert_close(by_pair, value)
    np.testing.assert_allclose(forward, backward, rtol=1e-3, atol=1e-4)
    assert half.dtype == jnp.bfloat16
    assert np.median(abs(half - value)) < 0.03 * value.std()
    assert all(leaf.any() for leaf in jax.tree.leaves(gradients[0]))
    assert (gradients[1].any(), gradients[2].any()) == (kind != "image_only", kind != "question_only")
    at_zero = transformed(*jax.tree.map(np.zeros_like, (variables["params"], q, v)))
    assert all(jnp.isfinite(leaf).all() for leaf in jax.tree.leaves([gradients, at_zero]))


@pytest.mark.parametrize("kind", sorted(BUILT_IN))
def test_every_fusion_stands_in_the_head_in_attention_and_in_the_matcher(kind):
    section = {"kind": kind} | SMALL.get(kind, {"size": 6})
    tokens, (features,) = np.array([[1, 2], [3, 0]]), normal(0, (2, 4, 8))
    bag = {"model.encoder": {"kind": "bag", "size": 7}, "model.fusion": section}
    vqa = make_model(load_config("tiny_vqa", bag | {"model.attention": section}), words=4, answers=3)
    (logits, attention), _ = jax.eval_shape(vqa.init_with_output, jax.random.key(0), tokens, features)
    assert (logits.shape, attention.shape) == ((2, 3), (2, 2, 4))

    plain = {"model.matcher.cosine_scale": 0, "features": dict.fromkeys(["sqrt", "standardize", "unit_length"], False)}
    matcher = make_model(load_config("tiny_retrieval", bag | plain), words=4)

    def by_pair(module):
        return module.fusion(module.encoder(tokens)[:, None], features.mean(axis=1)[None])[..., 0]

    def both(variables):
        return matcher.apply(variables, tokens, features), nn.apply(by_pair, matcher)(variables)

    assert_close(*jax.jit(both)(random_variables(matcher, tokens, features)))


def test_costs_are_counted():
    parameters, flops = cost(Concat(outputs=10), (1, 30), (20, 50))
    assert parameters == 81 * 10
    assert flops == pytest.approx(2 * 10 * (30 + 20 * 50), rel=0.03)
