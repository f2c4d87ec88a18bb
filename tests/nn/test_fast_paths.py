"""Each shortcut gives what the plain way does."""

import functools
import shutil
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mutan_jax
from mutan_jax.features import store
from mutan_jax.features.writer import StoreWriter
from mutan_jax.fusion import Mlb, Mutan, cost
from mutan_jax.nn import microbatches
from mutan_jax.nn.precision import matmul
from mutan_jax.runs.run import open_split
from mutan_jax.tasks.vqa.groups import by_image


@given(st.lists(st.integers(0, 6), min_size=1, max_size=60), st.floats(0, 20))
def test_each_question_is_in_one_group_with_those_of_its_image(images, image_cost):
    groups = by_image(np.array(images), image_cost).tolist()
    assert sorted(question for group in groups for question in set(group)) == list(range(len(images)))
    assert all(len({images[question] for question in group}) == 1 for group in groups)


def test_shared_work_gives_each_questions_own_logits(run):
    _, [(spec, variables, inputs, _)] = open_split([mutan_jax.load(run)], None, "val")
    rows = np.random.default_rng(0).permutation(15)[:13]
    expected = jax.jit(spec.apply)(variables, inputs.take(rows)).logits
    np.testing.assert_allclose(spec.logits(variables, inputs, rows, 15), expected, atol=1e-4)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 2e-2)])
def test_grids_taken_in_parts_give_the_same_loss_and_gradient(dtype, tolerance, monkeypatch):
    model = mutan_jax.make_model(
        mutan_jax.load_config("tiny_vqa", {"dtype": dtype, "features.standardize": False, "model.encoder.kind": "bag"}),
        5,
        4,
    )
    tokens, grids = np.ones((6, 2), int), np.random.default_rng(0).normal(size=(6, 3, 3, 40)).astype(np.float16)
    variables, keys = jax.jit(model.init)(jax.random.key(0), tokens, grids), jax.random.split(jax.random.key(1), 6)
    results = []
    for values in (10**6, 2 * grids[0].size):
        monkeypatch.setattr(microbatches, "_VALUES_IN_CACHE", values)
        both = jax.jit(jax.value_and_grad(lambda v: (model.apply(v, tokens, grids, keys=keys).logits ** 2).sum()))
        results.append((both(variables), str(both.trace(variables).jaxpr).count("scan[")))
    (whole, no_loops), (in_parts, loops) = results
    assert loops > no_loops
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance), in_parts, whole)


def test_a_bfloat16_matmul_survives_every_transformation():
    x, y = (np.random.default_rng(0).integers(-3, 4, shape).astype(jnp.bfloat16) for shape in [(2, 64, 48), (48, 40)])

    def transformed(multiply):
        mapped = jax.vmap(lambda x, y: multiply(x.T.T, y).T, (0, None))
        return jax.jvp(mapped, (x, y), (x, y)), jax.grad(lambda x, y: mapped(x, y)[:, :2].sum(), (0, 1))(x, y)

    expected = transformed(lambda x, y: x.astype(jnp.float32) @ y.astype(jnp.float32))
    jax.tree.map(np.testing.assert_array_equal, jax.jit(lambda: transformed(matmul))(), expected)


def test_large_rows_are_read_from_any_shard_in_any_order(tmp_path, monkeypatch):
    monkeypatch.setattr("mutan_jax.features.writer.SHARD_ROWS", 3)
    grids, rows = np.random.default_rng(0).normal(size=(7, 2, 10_000)).astype(np.float16), np.array([6, 0, 4, 4, 2])
    writer = StoreWriter(tmp_path, list("abcdefg"), {"grid": grids.shape[1:]}, {})
    writer.append({"grid": grids})
    writer.finish()
    opened = store.FeatureStore(tmp_path, "grid")
    shutil.rmtree(tmp_path)
    np.testing.assert_array_equal(opened.gather(rows), grids[rows])


def test_the_cost_of_a_grid_counts_all_its_parts():
    assert cost(Mlb(size=8, outputs=2), (100, 1, 4), (100, 196, 2048)).flops > 2 * 100 * 196 * 2048 * 8


def test_a_fusion_exports_with_a_symbolic_batch():
    fusion, q, v = Mutan(q_size=3, v_size=3, core_size=3, rank=2, outputs=2), jnp.ones((2, 1, 4)), jnp.ones((2, 5, 4))
    apply, (batch,) = (
        jax.jit(functools.partial(fusion.apply, fusion.init(jax.random.key(0), q, v))),
        jax.export.symbolic_shape("b"),
    )
    exported = jax.export.export(apply)(*(jax.ShapeDtypeStruct((batch, *x.shape[1:]), x.dtype) for x in (q, v)))
    np.testing.assert_allclose(exported.call(q, v), apply(q, v), atol=1e-6)


def test_the_benchmark_of_the_step_needs_no_tensorflow(data):
    program = f"""
import sys
from benchmarks import train
assert train._of_the_step("tiny_vqa", "bfloat16", {str(data)!r}).seconds > 0
assert "tensorflow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
