"""m-CNN against the poster's equations, written out for one pair at a time."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mutan_jax import load_config, make_model
from mutan_jax.models import Mcnn
from mutan_jax.models.mcnn import LEVELS

# So few channels that some windows of real words come out all zeros, and shut their gates.
SIZES = {"embedding_size": 3, "image_size": 5, "conv1_size": 2, "conv2_size": 4, "conv3_size": 3, "hidden_size": 6}
LENGTHS = [30, 1, 11, 2, 17, 5, 28]


def plain_score(params, level, tokens, features):
    """The image is concatenated to each window of its level, and the gate looks at the text alone."""
    relu = jax.nn.relu
    image = relu(features @ params["image_projection"]["kernel"] + params["image_projection"]["bias"])
    x = params["embedding"][tokens] * (tokens != 0)[:, None]
    for name, joins in {"conv1": "wd", "conv2": "phs", "conv3": "phl", "hidden": "st"}.items():
        windows = x.reshape(1, -1) if name == "hidden" else jnp.hstack([x[:-2], x[1:-1], x[2:]])
        gate = (windows != 0).any(axis=1, keepdims=True)
        kernel = params[f"{name}_kernel"].reshape(windows.shape[1], -1)
        if joins == level:
            windows = jnp.hstack([windows, jnp.tile(image, (len(windows), 1))])
            kernel = jnp.vstack([kernel, params["image_kernel"]])
        x = relu(windows @ kernel + params[f"{name}_bias"])
        if name != "hidden":
            x = (gate * x).reshape(-1, 2, x.shape[1]).max(axis=1)
    return x[0] @ params["readout"] + params["readout_bias"]


def example(level, lengths=LENGTHS, images=130):
    """With this many images, the captions fall into several chunks, of different widths."""
    random, model = np.random.default_rng(1), Mcnn(words=40, level=level, **SIZES)
    tokens = random.integers(1, 40, (len(lengths), 30)) * (np.arange(30) < np.array(lengths)[:, None])
    features = random.standard_normal((images, 7), np.float32)
    shapes = jax.eval_shape(model.init, jax.random.key(0), tokens[:1, :1], features[:1])["params"]
    params = jax.tree.map(lambda leaf: np.float32(random.normal(0.1, 0.5, leaf.shape)), shapes)
    return model, params, tokens, features


@pytest.mark.parametrize("level", LEVELS)
def test_each_level_equals_the_plain_definition_in_value_and_gradient(level):
    model, params, tokens, features = example(level)
    weights = np.random.default_rng(2).standard_normal((len(tokens), len(features)))

    def with_gradient(scores):
        def weighted(params):
            return (weights * (matrix := scores(params))).sum(), matrix

        return jax.jit(jax.grad(weighted, has_aux=True))(params)

    def plain(params):
        return jax.vmap(lambda t: jax.vmap(lambda f: plain_score(params, level, t, f))(features))(tokens)

    expected, actual = with_gradient(plain), with_gradient(lambda p: model.apply({"params": p}, tokens, features))
    assert all(np.abs(gradient).max() > 1e-3 for gradient in jax.tree.leaves(expected[0]))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4 * np.abs(b).max()), actual, expected)


@pytest.mark.parametrize("level", LEVELS)
def test_a_pair_scores_the_same_alone_and_unpadded_as_by_the_definition(level):
    model, params, tokens, features = example(level, [5], images=1)
    alone = jax.jit(model.apply)({"params": params}, tokens[:, :5], features)
    expected = jax.jit(plain_score, static_argnums=1)(params, level, tokens[0], features[0])
    np.testing.assert_allclose(alone[0, 0], expected, rtol=1e-4)


def test_captions_with_images_of_their_own_get_those_entries_of_the_matrix_with_dropout_on():
    model, params, tokens, features = example("phl")
    columns, keys = np.random.default_rng(0).integers(130, size=(7, 100)), jax.random.split(jax.random.key(0), 7)

    @jax.jit
    def scores(params):
        bound = model.clone(dropout=0.5).bind({"params": params})
        text, image = bound.encode_text(tokens), bound.encode_image(features)
        return bound.scores(text, image[columns], keys), bound.scores(text, image[None], keys), bound(tokens, features)

    own, matrix, without_dropout = scores(params)
    np.testing.assert_allclose(own, np.take_along_axis(matrix, columns, axis=1), atol=1e-5)
    assert not np.allclose(matrix, without_dropout, atol=1e-2)


@pytest.mark.parametrize(("level", "joined"), [("wd", 200), ("phs", 300), ("phl", 300), ("st", 400)])
def test_the_presets_have_the_published_sizes(level, joined):
    model = make_model(load_config(f"mcnn_{level}"), words=1000)
    params = jax.eval_shape(model.init, jax.random.key(0), np.ones((1, 1), int), np.ones((1, 4096)))["params"]
    layers = 151 * 200 + 601 * 300 + 901 * 300 + 601 * 400 + 401
    assert sum(leaf.size for leaf in jax.tree.leaves(params)) == 1000 * 50 + 4097 * 256 + 256 * joined + layers


def test_bfloat16_gives_float32_scores_close_to_the_exact_ones():
    model, params, tokens, features = example("phl", [4, 9], images=3)
    scores = jax.jit(model.clone(dtype=jnp.bfloat16).apply)({"params": params}, tokens[:, :9], features)
    exact = jax.jit(model.apply)({"params": params}, tokens[:, :9], features)
    assert scores.dtype == np.float32
    np.testing.assert_allclose(scores, exact, atol=0.05 * np.abs(exact).max())
