"""The models under JAX's transformations, with default settings, against finite differences and plain loops."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import mutan_jax
from mutan_jax import fusion, models

SIZES = {"q_size": 3, "v_size": 3, "core_size": 3, "rank": 2}
GRU = models.GruEncoder(words=6, embedding_size=3, size=4)
MCNN = {"words": 6, "max_words": 8, "embedding_size": 3, "image_size": 3, "hidden_size": 3}
MODELS = {
    "attention": models.VqaModel(
        GRU, fusion.Mutan(outputs=3, **SIZES), fusion.Einsum(sizes={"q": 3, "v": 3, "o": 3, "r": 2}, outputs=1)
    ),
    "matcher": models.FusionMatcher(encoder=GRU, fusion=fusion.Mutan(outputs=1, **SIZES), cosine_scale=2),
    "mcnn": models.Mcnn(level="phs", conv1_size=3, conv2_size=3, conv3_size=3, **MCNN),
}
TOKENS = np.array([[1, 2, 3, 4], [5, 1, 0, 0], [2, 2, 3, 0]])
FEATURES = np.random.default_rng(0).normal(size=(3, 2, 5)).astype(np.float32)


def loss_of(model):
    def loss(params, tokens=TOKENS, features=FEATURES):
        return jnp.sin(jax.tree.leaves(model.apply({"params": params}, tokens, features))[0]).sum()

    return loss


def weights_of(model, seed):
    random, shapes = np.random.default_rng(seed), jax.eval_shape(model.init, jax.random.key(0), TOKENS, FEATURES)
    return jax.tree.map(lambda x: np.asarray(random.normal(0, 0.5, x.shape), np.float32), shapes["params"])


def assert_close(actual, expected, tolerance=1e-4):
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=tolerance, rtol=tolerance), actual, expected)


@pytest.mark.parametrize(
    "name", ["attention", *(pytest.param(name, marks=pytest.mark.slow) for name in ("matcher", "mcnn"))]
)
def test_a_model_works_under_each_transformation(name):
    model = MODELS[name]
    assert hash(model) == hash(model.clone())
    loss, params, direction = loss_of(model), weights_of(model, 0), weights_of(model, 1)
    gradient = jax.jit(jax.grad(loss))
    slope = jax.jit(lambda params: jax.jvp(jax.jit(loss), (params,), (direction,))[1])(params)
    assert_close(slope, optax.tree.vdot(gradient(params), direction))

    ahead, behind = (gradient(optax.tree.add_scale(params, step, direction)) for step in (1e-3, -1e-3))
    curvature = jax.jit(jax.grad(lambda params: optax.tree.vdot(jax.grad(loss)(params), direction)))(params)
    assert_close(curvature, optax.tree.scale(500, optax.tree.sub(ahead, behind)), 2e-2)

    both = jax.tree.map(lambda *x: np.stack(x), params, direction)
    by_weights = jax.jit(jax.vmap(jax.grad(jax.checkpoint(loss))))(both)
    assert_close(jax.tree.map(lambda x: x[1], by_weights), gradient(direction))
    by_example = jax.jit(jax.vmap(jax.grad(loss), (None, 0, 0)))(params, TOKENS[:, None], FEATURES[:, None])
    assert_close(jax.tree.map(lambda x: x[1], by_example), gradient(params, TOKENS[1:2], FEATURES[1:2]))


def test_the_gradient_still_takes_the_packed_schedule():
    program = (
        jax.jit(jax.grad(jax.jit(loss_of(MODELS["attention"])))).lower(weights_of(MODELS["attention"], 0)).as_text()
    )
    assert program.count("searchsorted") > 0  # Only the schedule has one.


def test_old_style_keys_give_what_typed_ones_do():
    model = models.VqaModel(models.BagEncoder(words=6, size=3), fusion.Mutan(outputs=3, **SIZES))

    def loss(variables, batch, keys):
        return {"loss": model.apply(variables, batch["tokens"], FEATURES, keys=keys).logits[:, 0]}

    @jax.jit
    def outputs(key):
        variables = model.init(key, TOKENS, FEATURES)
        state = mutan_jax.create_state(variables, optax.sgd(1), key)
        own = loss(variables, {"tokens": TOKENS}, jax.random.split(key, 3))
        return own, mutan_jax.train_step(state, {"tokens": TOKENS}, loss)[1]

    assert_close(outputs(jax.random.PRNGKey(3)), outputs(jax.random.key(3)), 0)
