"""A loop of one's own: any layout gives the step of one device, and what is masked has no effect."""

import functools
import json
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import PartitionSpec as P
from scipy.special import log_softmax

from mutan_jax import UserError, batch_scores, create_state, fusion, losses, models, train_step
from mutan_jax.nn.dropout import Dropout
from tests.jobs import run_program

KEY = jax.random.key(0)
VALID = np.array([True, False, True, True, False, False, True, True])  # The third of four devices has no valid row.
RANKING_LOSSES = {
    "softmax": losses.softmax_loss,
    "hinge": losses.hinge_loss,
    "hardest_hinge": losses.hardest_hinge_loss,
    "sampled_hinge": functools.partial(losses.sampled_hinge_loss, key=KEY),
}


def gru(**options):
    return models.GruEncoder(9, 3, 4, **options)


def bag(dropout=0.0):
    return models.BagEncoder(9, 4, dropout)


def mutan(outputs, **options):
    return fusion.Mutan(q_size=3, v_size=3, core_size=3, rank=2, outputs=outputs, **options)


def mcnn(**options):
    sizes = {f"{name}_size": 4 for name in ("embedding", "image", "conv1", "conv2", "conv3", "hidden")}
    return models.Mcnn(words=9, level="phl", max_words=4, **sizes, **options)


def examples(count=8):
    random = np.random.default_rng(0)
    return {
        "tokens": random.integers(1, 9, (count, 4)) * (np.arange(4) <= np.arange(count)[:, None] % 4),
        "features": random.standard_normal((count, 2, 5), np.float32),
        "images": np.arange(count).clip(1),
        "labels": random.integers(3, size=count),
    }


def spoilt(batch):
    """Masks some rows, and fills them with NaN and with ids that are out of range."""
    batch = {name: array.copy() for name, array in batch.items()}
    for array in batch.values():
        array[~VALID] = np.nan if array.dtype.kind == "f" else 999
    return batch | {"valid": VALID}


def random_variables(model, *inputs):
    """Is quicker than `init`, which compiles."""
    random, shapes = np.random.default_rng(1), jax.eval_shape(model.init, KEY, *inputs)
    return jax.tree.map(lambda x: random.normal(0, 0.7, x.shape).astype(x.dtype), shapes)


def first_state(model):
    batch = examples()
    return create_state(random_variables(model, batch["tokens"], batch["features"]), optax.sgd(1.0), KEY)


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def stepped(state, batch, loss_over, layout=None, devices=4, **options):
    """Returns the loss and the new parameters, in one vector. `loss_over` takes the axis name."""
    axis = layout and "rows"

    def step(state, batch):
        state, means = train_step(state, batch, loss_over(axis), axis, **options)
        return means, state.variables

    if layout == "pmap":
        stacked = jax.tree.map(lambda x: x.reshape(devices, -1, *x.shape[1:]), batch)
        return flat(jax.pmap(step, axis, in_axes=(None, 0), out_axes=None)(state, stacked))
    if layout:
        mesh = jax.make_mesh((devices,), (axis,), devices=jax.devices()[:devices])
        batch = jax.device_put(batch, jax.NamedSharding(mesh, P(axis)))
        step = jax.shard_map(step, mesh=mesh, in_specs=(P(), P(axis)), out_specs=P(), check_vma=layout == "shard_map")
    return flat(jax.jit(step)(state, batch))


def assert_close(actual, expected):
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def answering(model):
    def loss(variables, batch, keys):
        logits = model.apply(variables, batch["tokens"], batch["features"], keys=keys).logits
        return {"loss": losses.answer_loss(logits, batch["labels"])}

    return lambda axis: loss


def ranking(model, **options):
    """The recipe of docs/retrieval.md, with all four losses at once."""

    def loss(axis, variables, batch, keys):
        scores, negatives = batch_scores(model, variables, batch, keys, axis_name=axis, **options)
        first_key = (jax.lax.all_gather(keys, axis, tiled=True) if axis else keys)[0]
        values = {name: each(scores, negatives) for name, each in RANKING_LOSSES.items()}
        values["drawn_by_the_step"] = losses.sampled_hinge_loss(scores, negatives, first_key)
        return values | {"loss": sum(values.values())}

    return lambda axis: functools.partial(loss, axis)


class DotProduct(models.Matcher):
    def setup(self):
        self.table = self.param("table", jax.nn.initializers.normal(), (9, 5))

    def encode_text(self, tokens, keys=None):
        return jnp.take(self.table, tokens[:, 0], axis=0)

    def encode_image(self, features, keys=None):
        return features[:, 0] * self.table[0]

    def scores(self, text, image, keys=None):
        return (text[:, None] * image).sum(axis=-1)


def layout_cases():
    """Yields a name, a model, its loss, a batch, and the layout."""
    dot, masked = DotProduct(), spoilt(examples())
    for layout in ("pmap", "shard_map", "unchecked shard_map"):
        yield f"ranking under {layout}", dot, ranking(dot), masked, {"layout": layout}
    yield "one pair on each device", dot, ranking(dot), examples(4), {"layout": "pmap"}
    yield "a mesh of one device", dot, ranking(dot), masked, {"layout": "shard_map", "devices": 1}

    checked = {"layout": "shard_map"}
    model = mcnn()
    yield "m-CNN", model, ranking(model, negatives=3, similar=1, microbatches=2), masked, checked
    model = models.FusionMatcher(encoder=gru(packed=False, dropout=0), fusion=mutan(1), cosine_scale=2)
    yield "a fusion matcher", model, ranking(model), examples(), checked
    model = models.VqaModel(gru(), mutan(3), attention=mutan(1))
    yield "VQA in microbatches", model, answering(model), spoilt(examples()), checked | {"microbatches": 2}


def print_layouts():
    results, alone = {}, {}
    for name, model, loss, batch, layout in layout_cases():
        state, same_step = first_state(model), (model, len(batch["tokens"]))
        if same_step not in alone:
            alone[same_step] = stepped(state, batch, loss).tolist()
        try:
            results[name] = stepped(state, batch, loss, **layout).tolist(), alone[same_step]
        except (TypeError, ValueError) as error:
            results[name] = str(error), None
    print(json.dumps(results))


@pytest.fixture(scope="module")
def layouts():
    program = "from tests.training.test_own_loop import print_layouts; print_layouts()"
    return json.loads(run_program(program, hosts=1, devices=4)[0])


@pytest.mark.parametrize("case", [name for name, *_ in layout_cases()])
def test_several_devices_give_the_loss_and_the_update_of_one(layouts, case):
    together, alone = layouts[case]
    assert alone, together
    assert_close(together, alone)


@pytest.mark.parametrize("many", [False, True])
def test_the_gru_runs_under_a_shard_map_of_ones_own(many):
    tokens, mesh = examples(2)["tokens"], jax.make_mesh((1,), ("rows",), (jax.sharding.AxisType.Auto,))
    variables = random_variables(gru(), tokens)

    def outputs(encoder, variables, tokens):
        if many:
            return encoder.apply(variables, tokens, many=encoder.packed)
        return jax.grad(lambda variables: encoder.apply(variables, tokens).sum())(variables)

    specs = {"in_specs": (P(), P("rows")), "out_specs": P("rows") if many else P()}
    mapped = jax.shard_map(functools.partial(outputs, gru()), mesh=mesh, **specs)
    plain = functools.partial(outputs, gru(packed=False))
    assert_close(flat(jax.jit(mapped)(variables, tokens)), flat(jax.jit(plain)(variables, tokens)))


def scalar_step(per_row, x, **batch):
    def loss(variables, batch, keys):
        return {"loss": per_row(variables["params"], batch["x"])}

    state = create_state({"params": np.float32(1)}, optax.sgd(0.1), KEY)
    state, means = jax.jit(train_step, static_argnums=2)(state, {"x": np.float32(x), **batch}, loss)
    return float(means["loss"]), float(state.variables["params"])


def test_a_column_of_losses_counts_as_one_for_each_row():
    assert scalar_step(lambda w, x: (w * x)[:, None], [1, 2, 6]) == pytest.approx((3, 0.7))


@pytest.mark.parametrize("shape", [(), (1,), (6,), (1, 3), (3, 3), (3, 2)])
def test_a_loss_of_any_other_shape_is_refused(shape):
    with pytest.raises(ValueError, match=r"'loss'.*one value per row"):
        scalar_step(lambda w, x: jnp.full(shape, w), [1, 2, 6])


@pytest.mark.parametrize("valid", [np.ones((3, 1), bool), np.ones(1, bool), np.ones(3)])
def test_a_mask_that_is_not_one_boolean_for_each_row_is_refused(valid):
    with pytest.raises(ValueError, match="one boolean per row"):
        scalar_step(jnp.multiply, [1, 2, 6], valid=valid)


@pytest.mark.parametrize(("valid", "expected"), [([False, True, False], (2, 0.9)), ([False] * 3, (0, 1))])
def test_masked_rows_have_no_effect_even_on_a_loss_that_is_not_finite_at_zero(valid, expected):
    result = scalar_step(lambda w, x: jnp.log(w * x), [np.nan, np.e**2, np.inf], valid=np.array(valid))
    assert result == pytest.approx(expected)


@pytest.mark.parametrize("options", [{}, {"negatives": 2}, {"negatives": 2, "similar": 1}, {"negatives": 6}])
def test_masked_pairs_are_as_if_they_were_not_in_the_batch(options):
    @jax.jit
    @jax.value_and_grad
    def total(variables, batch):
        return losses.softmax_loss(*batch_scores(DotProduct(), variables, batch, **options)).sum()

    variables, without = first_state(DotProduct()).variables, jax.tree.map(lambda x: x[VALID], examples())
    assert_close(flat(total(variables, spoilt(examples()))), flat(total(variables, without)))


@pytest.mark.parametrize(
    "model",
    [
        models.VqaModel(bag(), mutan(3), padded=True),
        models.VqaModel(gru(), mutan(3), mutan(1), models.Normalization(sqrt=True, unit_length=True), padded=True),
        models.FusionMatcher(encoder=bag(), fusion=mutan(1), cosine_scale=2, padded=True),
        models.FusionMatcher(encoder=bag(), fusion=fusion.Mfb(size=2, outputs=1), pooling="scores", padded=True),
        mcnn(padded=True),
    ],
)
def test_a_row_of_padding_alone_is_finite(model):
    def total(variables):
        outputs = model.apply(variables, np.zeros((1, 4), int), np.zeros((1, 2, 5), np.float32))
        return sum(output.sum() for output in jax.tree.leaves(outputs))

    assert np.isfinite(flat(jax.jit(jax.value_and_grad(total))(first_state(model).variables))).all()


@pytest.mark.parametrize("smoothing", [0.0, 0.2])
@pytest.mark.parametrize("targets", [([0, 2], None), ([[0, 1], [2, 1]], [[1.0, 0.0], [1.0, 0.0]])])
def test_an_answer_with_a_logit_of_minus_infinity_is_as_if_it_were_no_answer(smoothing, targets):
    logits = np.float32([[1, -np.inf, 3], [0, -np.inf, -1]])
    labels, weights = (each and np.array(each) for each in targets)
    total = jax.value_and_grad(lambda logits: losses.answer_loss(logits, labels, weights, smoothing).sum())
    value, gradient = jax.jit(total)(logits)
    target, log_probabilities = (1 - smoothing) * np.eye(2) + smoothing / 2, log_softmax(logits[:, ::2], axis=1)
    assert_close(value, -(target * log_probabilities).sum())
    assert_close(gradient, np.insert(np.exp(log_probabilities) - target, 1, 0, axis=1))


def test_a_row_with_no_possible_answer_and_no_weight_has_no_loss():
    total = jax.value_and_grad(lambda x: losses.answer_loss(x, np.zeros((1, 1), int), np.zeros((1, 1)), 0.1).sum())
    assert_close(flat(jax.jit(total)(np.full((1, 3), -np.inf))), np.zeros(4))


@pytest.mark.parametrize("name", RANKING_LOSSES)
def test_a_score_of_minus_infinity_is_as_if_it_were_masked(name):
    @jax.jit
    @functools.partial(jax.value_and_grad, argnums=(0, 1))
    def total(scores, setting, negatives):
        settings = {"temperature" if name == "softmax" else "margin": setting}
        return RANKING_LOSSES[name](scores, negatives, **settings).sum()

    scores, kept = np.random.default_rng(0).standard_normal((4, 4), np.float32), np.ones((4, 4), bool)
    kept[0, 1] = kept[3] = kept[:, 3] = False
    infinite = total(np.where(kept, scores, -np.inf), 0.7, np.ones_like(kept))
    assert_close(flat(infinite), flat(total(scores, 0.7, kept)))


TOKENS, FEATURES = examples()["tokens"], examples()["features"]
PLAIN = {"dropout": 0.0}
WITH_DROPOUT = {
    "gru": (gru(), [TOKENS], {}),
    "gru of many": (gru(), [TOKENS], {"many": True}),
    "bag": (bag(0.5), [TOKENS], {}),
    "fused vector": (mutan(3), [np.ones((8, 3), np.float32)] * 2, {"method": "join"}),
    "one example": (fusion.Mlb(size=6), [np.ones(8, np.float32)] * 2, {}),
    "attention": (models.VqaModel(bag(), mutan(3, **PLAIN), mutan(1)), [TOKENS, FEATURES], {}),
    "fusion matcher": (models.FusionMatcher(encoder=bag(), fusion=mutan(1)), [TOKENS, FEATURES], {}),
    "m-CNN": (mcnn(dropout=0.5), [TOKENS, FEATURES], {}),
}


@pytest.mark.parametrize("name", WITH_DROPOUT)
def test_a_dropout_rng_turns_dropout_on(name):
    model, inputs, options = WITH_DROPOUT[name]
    variables = random_variables(model, *inputs)
    outputs = jax.jit(lambda key: model.apply(variables, *inputs, rngs={"dropout": key}, **options))
    first, again, other = (flat(outputs(jax.random.key(seed))) for seed in (1, 1, 2))
    assert_close(again, first)
    assert not np.allclose(other, first)


def test_a_dropout_rng_drops_at_the_rate_and_gives_each_row_its_own_mask():
    x = np.asarray(Dropout(0.25).apply({}, np.ones((2, 20_000), np.float32), None, rngs={"dropout": KEY}))
    assert ((x == 0).mean(), (x == 0).all(axis=0).mean(), x.mean()) == pytest.approx((1 / 4, 1 / 16, 1), abs=0.01)


def test_keys_win_over_a_dropout_rng():
    model = models.FusionMatcher(encoder=bag(0.5), fusion=mutan(1))
    encode = functools.partial(model.apply, first_state(model).variables, TOKENS, jax.random.split(KEY, 8))
    encode = jax.jit(functools.partial(encode, method="encode_text"))
    assert_close(encode(rngs={"dropout": KEY}), encode())


def test_a_dropout_rng_does_not_change_the_first_parameters():
    init, x = jax.jit(mutan(3).init), np.ones((1, 2), np.float32)
    np.testing.assert_array_equal(flat(init({"params": KEY, "dropout": KEY}, x, x)), flat(init(KEY, x, x)))


@pytest.mark.parametrize("path", [("atention",), (), ("encoder",), ("fusion", "q")])
def test_a_rank_mask_where_there_is_no_fusion_is_refused_with_the_paths_of_those_there_are(path):
    variables = first_state(models.VqaModel(bag(), mutan(3), mutan(1))).variables
    with pytest.raises(UserError, match=r"'attention'.*'fusion'"):
        fusion.with_rank_mask(variables, [1, 0], *path)


@pytest.mark.parametrize(
    ("module", "message"), [(mutan(3), "The rank is 2"), (fusion.Mlb(size=3), "Mlb has no ranks")], ids=["2", "none"]
)
def test_a_rank_mask_that_does_not_fit_its_fusion_is_refused(module, message):
    x = np.ones((1, 2), np.float32)
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(module.apply, fusion.with_rank_mask(random_variables(module, x, x), [1, 0, 0]), x, x)


def assert_runs(program):
    finished = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert not finished.returncode, finished.stderr


def test_submodules_load_on_first_use():
    assert_runs("""
import sys
import mutan_jax
assert not {"jax", "numpy"} & set(sys.modules)
assert not hasattr(mutan_jax, "metric") and not hasattr(mutan_jax, "__main__")
mutan_jax.metrics.recall, mutan_jax.losses.hinge_loss, mutan_jax.fusion.Mutan, mutan_jax.models.Mcnn
mutan_jax.grid.Sweep, mutan_jax.storage
assert "train_step" in mutan_jax.__all__ and "serve" not in mutan_jax.__all__ and "serve" in dir(mutan_jax)
""")


@pytest.mark.slow
def test_a_star_import_needs_no_gradio():
    assert_runs("import sys; sys.modules['gradio'] = None; from mutan_jax import *; train, train_step")
