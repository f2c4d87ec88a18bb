"""What can be known of a pod without one: the step lowers for it, and sends little but gradients."""

import json
import math
import re

import jax
import pytest
from jax.sharding import AbstractMesh, AxisType

from benchmarks.costs import traced_step
from mutan_jax.config import parse_config
from mutan_jax.parallel.devices import BATCH_AXIS
from tests.jobs import run_program

PAPERS = ["mutan_att", "mutan_noatt", "mlb_att", "mlb_noatt", "mutan_nor", "mcb", "concat"]
PAPERS += ["mcnn_wd", "mcnn_phs", "mcnn_phl", "mcnn_st"]
CASES = [(preset, "jit") for preset in PAPERS] + [("mutan_att_pod", "fsdp"), ("coco_pod", "fsdp")]


def reduced_values(program, collective):
    """Counts the entries of the float32 operands of each such operation."""
    operands = re.findall(rf'"stablehlo\.{collective}".*?\}}\) : \((.*?)\) ->', program, re.DOTALL)
    shapes = re.findall(r"tensor<([\dx]*)f32>", " ".join(operands))
    return sum(math.prod(map(int, shape.split("x")[:-1])) for shape in shapes)


@pytest.mark.parametrize("chips", [8, 256])
@pytest.mark.parametrize(("preset", "mode"), CASES)
def test_the_step_lowers_for_tpu_and_cuda_and_never_calls_the_host(preset, mode, chips):
    mesh = AbstractMesh((chips,), (BATCH_AXIS,), axis_types=(AxisType.Auto,))
    traced = traced_step(parse_config(preset, {"parallel": mode}), mesh)
    parameters = sum(math.prod(x.shape) for x in jax.tree.leaves(traced.args_info[0][0].variables["params"]))
    for platform in ("tpu", "cuda"):
        program = traced.lower(lowering_platforms=(platform,)).as_text()
        assert f"mhlo.num_partitions = {chips} " in program
        # A step also sums its count and its loss, so the mere presence of a collective says nothing.
        assert reduced_values(program, "all_reduce") + reduced_values(program, "reduce_scatter") >= parameters
        assert not re.findall(r"callback|stablehlo\.(?:send|recv|infeed|outfeed)", program)


@pytest.mark.parametrize("chips", [8, 256])
def test_fsdp_cuts_each_matrix_that_divides_among_the_devices(chips):
    sizes = {"model.encoder.size": 2048, "model.fusion.q_size": 256, "model.fusion.v_size": 512}
    config = parse_config("mutan_att_pod", {"parallel": "fsdp"} | sizes)
    traced = traced_step(config, AbstractMesh((chips,), (BATCH_AXIS,), axis_types=(AxisType.Auto,)))
    shapes = [x.shape for x in jax.tree.leaves(traced.args_info[0][0].variables["params"])]
    divisible = [shape for shape in shapes if len(shape) > 1 and any(size % chips == 0 for size in shape)]
    program = traced.lower(lowering_platforms=("tpu",)).as_text()
    assert reduced_values(program, "reduce_scatter") == sum(map(math.prod, divisible)) > 20_000_000


def test_on_eight_devices_a_vqa_step_sends_its_gradients_and_a_few_numbers():
    program = """
import json
from benchmarks.costs import collective_bytes, size_of, traced_step
from mutan_jax.parallel import devices
from mutan_jax.config import parse_config
traced = traced_step(parse_config("mutan_att", {"accumulation": 2}), devices.job_mesh())
print(json.dumps([collective_bytes(traced.lower().compile()), size_of(traced.args_info[0][0].variables["params"])]))
"""
    sent, parameters = json.loads(run_program(program, hosts=1, devices=8)[0])
    assert list(sent) == ["all-reduce"]
    assert 0 <= sent["all-reduce"] - parameters <= 64
