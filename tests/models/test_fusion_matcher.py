import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mutan_jax import UserError
from mutan_jax.fusion import DenseTucker, Mlb, Mutan
from mutan_jax.models import BagEncoder, FusionMatcher, GruEncoder

TOKENS = np.array([[3, 1, 4], [2, 0, 0], [5, 5, 0]])
GRIDS = np.random.default_rng(0).standard_normal((4, 2, 3, 7), np.float32)
SIZES = {"q_size": 4, "v_size": 5, "core_size": 3, "outputs": 1}
BAG, MUTAN = BagEncoder(words=6, size=5), Mutan(rank=2, **SIZES)


def random_params(model):
    random = np.random.default_rng(1)
    shapes = jax.eval_shape(model.init, jax.random.key(0), TOKENS, GRIDS)["params"]
    return jax.tree.map(lambda leaf: np.float32(random.normal(0, 0.5, leaf.shape)), shapes)


def plain_score(model, params, tokens, grid):
    """Calls the encoder and the fusion on one pair, as VQA does."""
    q, regions = model.encoder.apply({"params": params["encoder"]}, tokens[None])[0], grid.reshape(6, 7)
    fusion = model.fusion.bind({"params": params["fusion"]})
    if model.pooling == "projections":
        return fusion.join(fusion.project_q(q), fusion.project_v(regions).max(axis=0))[0]
    return fusion(q, regions.mean(axis=0) if model.pooling == "features" else regions).max()


@pytest.mark.parametrize(
    ("encoder", "fusion", "pooling", "factored"),
    [
        (GruEncoder(words=6, embedding_size=3, size=4, packed=False), MUTAN, "features", True),
        (BAG, DenseTucker(**SIZES), "projections", True),
        (BAG, Mlb(size=4, outputs=1, core_activation="none"), "scores", False),
        (BAG, Mlb(size=4, outputs=1), "features", False),
        (BAG, MUTAN.clone(core_activation="relu"), "scores", False),
    ],
)
def test_the_matrix_equals_the_fusion_of_each_pair_in_value_and_gradient(encoder, fusion, pooling, factored):
    model = FusionMatcher(encoder=encoder, fusion=fusion, pooling=pooling)
    params = random_params(model)

    def plain(params):
        return jax.vmap(lambda t: jax.vmap(lambda g: plain_score(model, params, t, g))(GRIDS))(TOKENS)

    def with_gradient(scores):
        return jax.jit(lambda p: (scores(p), jax.grad(lambda p: jnp.sin(scores(p)).sum())(p)))(params)

    actual = with_gradient(lambda p: model.apply({"params": p}, TOKENS, GRIDS))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), actual, with_gradient(plain))
    assert model.factored == factored


def test_a_cosine_is_that_of_the_embeddings_whose_product_is_the_plain_score():
    model = FusionMatcher(encoder=BAG, fusion=MUTAN)
    variables = {"params": random_params(model)}
    text = jax.jit(lambda v: model.apply(v, TOKENS, method="encode_text"))(variables)
    image = jax.jit(lambda v: model.apply(v, GRIDS, method="encode_image"))(variables)
    np.testing.assert_allclose(text @ image.T, jax.jit(model.apply)(variables, TOKENS, GRIDS), atol=1e-5)
    lengths = np.outer(np.linalg.norm(text, axis=1), np.linalg.norm(image, axis=1))
    scaled = jax.jit(model.clone(cosine_scale=7).apply)(variables, TOKENS, GRIDS)
    np.testing.assert_allclose(scaled, 7 * text @ image.T / lengths, atol=1e-5)


def test_a_cosine_of_a_score_that_does_not_factor_is_refused():
    with pytest.raises(UserError, match="needs a bilinear fusion"):
        random_params(FusionMatcher(encoder=BAG, fusion=Mlb(size=4, outputs=1), cosine_scale=5))
