import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mutan_jax
from mutan_jax.planning.counting import Counter
from tests.jobs import Job, command


def counted(function, *arguments, known=(), **options):
    jaxpr = jax.make_jaxpr(function, axis_env=[("batch", 4)])(*arguments)
    counter = Counter(4, **options)
    counter.follow(jaxpr, [x if place in known else None for place, x in enumerate(arguments)])
    return counter


def test_a_loop_counts_as_often_as_its_data_makes_it_run():
    def powers(x, tokens):
        return jax.lax.fori_loop(0, (tokens != 0).sum(), lambda _, y: y @ x, x)

    x = jnp.ones((5, 5), jnp.bfloat16)
    assert counted(powers, x, np.array([4, 7, 1, 0], np.int32), known=[1]).flops == 3 * 2 * 5**3


def test_a_matmul_counts_with_its_tiles_and_a_collective_by_the_ring():
    x, y = jnp.ones((3, 130)), jnp.ones((130, 200))
    assert counted(jnp.matmul, x, y, matrix_unit=128).float32_flops == 2 * 8 * 256 * 256
    assert counted(lambda x: jax.lax.psum(x, "batch"), x).sent_bytes == 2 * x.nbytes * 3 / 4
    assert counted(lambda x: jax.lax.all_gather(x, "batch"), x).sent_bytes == 3 * x.nbytes


def test_a_plan_for_a_data_set_follows_its_placement(data, mutan):
    options = "plan", "--config", "tiny_vqa", "--chips", "v5e-4", "--data", data, "--config.model.encoder.kind=bag"
    whole, fed = (json.loads(mutan(*options, f"--config.features_gb={gb}", "--json").out) for gb in (-1, 0))
    assert (whole["resident"], fed["resident"], whole["rows"]) == (1, 0, 8)
    assert (fed["input_ms"] - whole["input_ms"]) * 2e6 == pytest.approx(32 * (2 * 2 * 32 * 2 - 4), rel=0.01)
    assert whole["step_ms"] == pytest.approx(whole["arithmetic_ms"] + whole["network_ms"] + whole["input_ms"])
    assert "Did you mean 'v5e'" in mutan("plan", "--config", "tiny_vqa", "--chips", "v5ee-4", status=2).err
    assert "either --chips" in mutan("plan", "--config", "tiny_vqa", status=2).err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "chips", "most", "parameters"),  # Those that cross the network.
    [("mutan_att_pod", 32, 6, 38.2e6), ("mutan_att_pod", 8, 10, 38.2e6), ("coco_pod", 32, 3, 5.7e6)],
)
def test_a_pod_does_not_wait_for_its_hosts(preset, chips, most, parameters):
    report = mutan_jax.plan(preset, f"v5e-{chips}")
    assert report["resident"] == 1
    assert report["memory_gb"] < 16
    assert 2 * 4 * parameters * (1 - 1 / chips) / 90e6 < report["network_ms"] < report["step_ms"] < most


@pytest.mark.slow
def test_a_measurement_on_two_hosts_agrees_with_one_device():
    with Job(*[command("plan", "--config", "tiny_retrieval", "--measure", "--json")] * 2) as job:
        report = json.loads(job.succeed()[0])
    assert (report["devices"], report["estimate"]) == (4, False)
    assert report["loss_difference"] < 1e-4
    assert 0 < report["fed_bytes"] < 32 * 2048
