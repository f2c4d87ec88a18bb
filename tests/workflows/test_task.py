"""A loop of one's own, on a prepared data set."""

import functools

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

import mutan_jax
from mutan_jax import fusion, losses, models
from mutan_jax.errors import UserError
from mutan_jax.fusion.costs import cost
from mutan_jax.training.curves import read_curves
from mutan_jax.training.optimizers import OPTIMIZERS
from tests import toy
from tests.jobs import run_program

QUICK = {"steps": 10, "model.encoder.kind": "bag"}


def logged_losses(run):
    return [line["loss"] for line in read_curves(run) if "loss" in line]


def plain_loop(task, steps):
    state, step, found = task.create_state(), jax.jit(mutan_jax.train_step, static_argnums=2), []
    for number in range(steps):
        state, means = step(state, task.batch(number), task.loss)
        found.append(float(means["loss"]))
    return state, found


@pytest.fixture
def registering(monkeypatch):
    """Takes back what a test registers."""
    tables = fusion.FUSIONS, models.ENCODERS, losses.ANSWER_LOSSES, losses.RANKING_LOSSES, OPTIMIZERS
    yield
    for table in tables:
        table.pop("mine", None)


@pytest.mark.parametrize("preset", ["tiny_vqa", "tiny_retrieval"])
def test_a_plain_loop_has_the_losses_of_train_and_its_weights_make_a_run(preset, request, tmp_path):
    trained = request.getfixturevalue("run" if preset == "tiny_vqa" else "matcher_run")
    task = mutan_jax.make_task(preset, mutan_jax.load(trained).record.data)
    state, found = plain_loop(task, 20)
    np.testing.assert_allclose(np.reshape(found, (2, 10)).mean(axis=1), logged_losses(trained)[:2], rtol=1e-4)
    mutan_jax.save_run(task, state.variables, tmp_path, step=20)
    saved = mutan_jax.load(tmp_path)
    assert (saved.step, saved.evaluate()) == (20, task.evaluate(state.variables))
    assert saved.evaluate(split="train")["seen"]["images"] == 24
    assert sum(len(batch["features"]) for batch in task.batches("val", 4)) == len(task.examples("val"))
    with pytest.raises(UserError, match="do not fit the task's model, at constants/normalization/mean"):
        mutan_jax.save_run(task, {"params": state.variables["params"]}, tmp_path / "other")


_SHARDED = """
import functools, json, jax, mutan_jax
from jax.sharding import PartitionSpec as P

task, mesh = mutan_jax.make_task("tiny_retrieval", {data!r}), jax.make_mesh((4,), ("batch",))

@jax.jit
@jax.shard_map(mesh=mesh, in_specs=(P(), P("batch")), out_specs=P())
def step(state, batch):
    return mutan_jax.train_step(state, batch, functools.partial(task.loss, axis_name="batch"), axis_name="batch")

state, total = jax.device_put(task.create_state(), jax.NamedSharding(mesh, P())), 0
for number in range(10):
    state, means = step(state, jax.device_put(task.batch(number), jax.NamedSharding(mesh, P("batch"))))
    total += float(means["loss"])
print(total / 10 if task.evaluate(state.variables) else None)
"""


def test_the_sharded_loop_has_them_too(matcher_run, captioned):
    (printed,) = run_program(_SHARDED.format(data=str(captioned)), hosts=1, devices=4)
    assert float(printed) == pytest.approx(logged_losses(matcher_run)[0], rel=1e-4)


def test_a_model_with_no_place_for_some_of_a_runs_weights_refuses_them(run, matcher_run):
    tokens, vqa, matcher = np.ones((1, 2), int), mutan_jax.load(run), mutan_jax.load(matcher_run)
    for loaded in (vqa, matcher):
        features = np.ones((1, *loaded.spec.shape), np.float32)
        with pytest.raises(ValueError, match="no place for constants/normalization/mean"):
            loaded.model.clone(normalization=None).apply(loaded.variables, tokens, features)
    with pytest.raises(ValueError, match="no place for constants/normalization"):
        matcher.model.clone(normalization=None).apply(matcher.variables, features, method="encode_image")
    head = fusion.Mlb(size=32, v_parts=2, outputs=len(vqa.vocabulary.answers))  # It takes all but MUTAN's core.
    with pytest.raises(ValueError, match="no place for params/fusion/m, "):
        vqa.model.clone(fusion=head).apply(vqa.variables, tokens, np.ones((1, *vqa.spec.shape), np.float32))


class Ordinary(nn.Module):
    words: int
    size: int = 8
    offset: float = 0.0
    batch_norm: bool = False

    @nn.compact
    def __call__(self, tokens, keys=None):
        x = nn.Dropout(0.5)(nn.Embed(self.words, self.size)(tokens) * (tokens != 0)[..., None]).sum(axis=1)
        return nn.BatchNorm(use_running_average=False)(x) if self.batch_norm else x + self.offset


def test_flaxs_own_dropout_follows_each_examples_key():
    model = models.VqaModel(Ordinary(5), fusion.Concat(outputs=3, dropout=0.0))
    tokens, features, keys = np.ones((6, 2), int), np.ones((6, 4)), jax.random.split(jax.random.key(0), 6)
    apply = jax.jit(functools.partial(model.apply, jax.jit(model.init)(keys[0], tokens, features)))
    dropped, without = apply(tokens, features, keys=keys).logits, apply(tokens, features).logits
    assert len(np.unique(dropped, axis=0)) == 6
    assert len(np.unique(without.round(5), axis=0)) == 1
    np.testing.assert_allclose(apply(tokens[:2], features[:2], keys=keys[4:]).logits, dropped[4:], atol=1e-6)


def test_the_costs_of_modules_with_flaxs_own_dropout_are_counted(registering, data):
    class Product(nn.Module):
        @nn.compact
        def __call__(self, q, v):
            return nn.Dense(3, use_bias=False)(nn.Dropout(0.5)(q * v))

    assert cost(Product(), (2, 5), (2, 5)) == (5 * 3, 2 * 5 + 2 * 2 * 5 * 3)
    mutan_jax.register_encoder("mine", Ordinary)
    mine, bag = (
        toy.training("tiny_vqa", data, {"model.encoder": {"kind": kind, "size": 8}}) for kind in ("mine", "bag")
    )
    assert mine.spec.flops == pytest.approx(bag.spec.flops, rel=0.02)


def test_a_registered_encoder_loss_and_optimiser_train_as_in_a_plain_loop(registering, data, tmp_path, source):
    mutan_jax.register_encoder("mine", Ordinary)
    mutan_jax.register_answer_loss("mine", lambda logits, targets: ((logits - targets) ** 2).sum(axis=-1))
    mutan_jax.register_optimizer("mine", optax.lamb)
    changes = {"model.encoder": {"kind": "mine", "offset": 0.0}, "answers.loss": "mine", "optimizer.name": "mine"}
    lines = []
    mutan_jax.train("tiny_vqa", data, tmp_path / "run", changes | {"steps": 10}, on_log=lines.append)
    assert lines == read_curves(tmp_path / "run")

    task = mutan_jax.make_task("tiny_vqa", data, changes)

    def by_hand(variables, batch, keys):
        logits = task.model.apply(variables, batch["tokens"], batch["features"], keys=keys).logits
        return {"loss": ((logits - jax.nn.one_hot(batch["labels"][:, 0], logits.shape[1])) ** 2).sum(axis=-1)}

    task.loss, task.optimizer = by_hand, lambda: optax.lamb(3e-3)
    assert np.mean(plain_loop(task, 10)[1]) == pytest.approx(lines[0]["loss"], rel=1e-4)
    del losses.ANSWER_LOSSES["mine"], OPTIMIZERS["mine"]  # Only training needs those.
    assert mutan_jax.load(tmp_path / "run").ask(toy.photo(source, 101), "Is it red?").answer
    with pytest.raises(UserError, match=r"encoder/BatchNorm_0 keeps mutable state in 'batch_stats'"):
        mutan_jax.make_task("tiny_vqa", data, {"model.encoder": {"kind": "mine", "batch_norm": True}})


def test_a_registered_ranking_loss_gets_the_whole_matrix(registering, captioned):
    mutan_jax.register_ranking_loss("mine", lambda scores, negatives: 2 * losses.softmax_loss(scores, negatives))
    mine, usual = (
        mutan_jax.make_task("tiny_retrieval", captioned, {"loss.kind": kind}) for kind in ("mine", "softmax")
    )
    arguments = usual.init(), usual.batch(0), None
    np.testing.assert_allclose(
        jax.jit(mine.loss)(*arguments)["loss"], 2 * jax.jit(usual.loss)(*arguments)["loss"], 1e-5
    )


def test_binary_cross_entropy_is_on_the_raw_soft_scores(data):
    task = mutan_jax.make_task("tiny_vqa", data, QUICK | {"answers": {"loss": "bce", "targets": "soft"}})
    variables, batch = task.init(), task.batch(0)
    batch |= {"labels": np.tile([[2, 0]], (32, 1)), "weights": np.tile([[0.9, 0.6]], (32, 1))}
    p = jax.nn.sigmoid(jax.jit(task.model.apply)(variables, batch["tokens"], batch["features"]).logits)
    targets = np.array([0.6, 0, 0.9, 0, 0])
    expected = -(targets * np.log(p) + (1 - targets) * np.log(1 - p)).sum(axis=1)
    np.testing.assert_allclose(jax.jit(task.loss)(variables, batch, None)["loss"], expected, rtol=1e-5)


def test_rates_freeze_and_scale_parameters_by_path(data):
    def update(rates):
        changes = {"optimizer": {"weight_decay": 0.1, "rates": rates}}
        task = mutan_jax.make_task("tiny_vqa", data, QUICK | changes)
        params = jax.tree.map(
            lambda x: np.ones(x.shape, np.float32), jax.eval_shape(task.model.init, *example)["params"]
        )
        return jax.jit(lambda params: task.optimizer().update(params, task.optimizer().init(params), params)[0])(params)

    example = jax.random.key(0), np.ones((1, 2), int), np.ones((1, 2, 2, 32))
    usual, scaled = update(""), update("encoder=0, */q=0.5, attention=1")
    assert not scaled["encoder"]["embedding"].any()
    np.testing.assert_allclose(scaled["fusion"]["q"]["part0"]["kernel"], usual["fusion"]["q"]["part0"]["kernel"] / 2)
    np.testing.assert_array_equal(scaled["attention"]["q"]["part0"]["bias"], usual["attention"]["q"]["part0"]["bias"])
    with pytest.raises(UserError, match=r"optimizer\.rates: 'encodr'\. Did you mean 'encoder'"):
        update("encodr=0")


def test_a_budget_sets_the_largest_size_that_fits(data):
    changes = {"model.glimpses": 0, "model.fusion.kind": "mlb", "budget.parameters": 10_000}
    task = mutan_jax.make_task("tiny_vqa", data, QUICK | changes)
    # Two projections with biases, from 300 and 32 channels, and an output layer for 5 answers.
    assert task.config.model.fusion.size == (10_000 - 5) // (301 + 33 + 5)
    with pytest.raises(UserError, match=r"needs 344 parameters at least"):
        mutan_jax.make_task("tiny_vqa", data, QUICK | changes | {"budget.parameters": 100})
    with pytest.raises(UserError, match=r"budget\.parameters sets it"):
        mutan_jax.load_config("tiny_vqa", changes | {"model.fusion.size": 7})
