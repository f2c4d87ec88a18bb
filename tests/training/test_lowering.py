"""What can be known of a pod without one: the step lowers for it, and sends little but gradients."""

import math
import re

import jax
import pytest
from jax.sharding import AbstractMesh, AxisType

from mutan_jax.config import parse_config
from mutan_jax.features.placement import Placement
from mutan_jax.nn.backend import as_for_an_accelerator
from mutan_jax.parallel.devices import BATCH_AXIS
from mutan_jax.planning.made_up import MadeUpTraining
from mutan_jax.training.blocks import Blocks
from mutan_jax.training.parallel import ParallelStep
from mutan_jax.training.residency import traced_step

PAPERS = ["mutan_att", "mutan_noatt", "mlb_att", "mlb_noatt", "mutan_nor", "mcb", "concat"]
PAPERS += ["mcnn_wd", "mcnn_phs", "mcnn_phl", "mcnn_st"]
PODS = ["mutan_att_pod", "mutan_noatt_pod", "coco_pod"]


def abstract_mesh(chips):
    return AbstractMesh((chips,), (BATCH_AXIS,), axis_types=(AxisType.Auto,))


def traced(preset, mesh, overrides=None):
    """Returns the step that `mutan train` would run on accelerators, with its features sharded."""
    with as_for_an_accelerator():
        config = parse_config(preset, overrides)
        task = MadeUpTraining(config, share=0.05)
        step = ParallelStep(task, config, mesh, config.optimizer.build_schedule(1000, config.batch_size))
        blocks = Blocks(task, config, Placement.of(task.feature_rows, mesh.size, room=10**6), slice(0, 1))
        return step, traced_step(step, blocks)


def program_of(preset, overrides=None, chips=8):
    return traced(preset, abstract_mesh(chips), overrides)[1].lower(lowering_platforms=("tpu",)).as_text()


def values_in(tree):
    return sum(math.prod(x.shape) for x in jax.tree.leaves(tree))


def reduced_values(program, collective):
    """Counts the entries of the float32 operands of each such operation."""
    operands = re.findall(rf'"stablehlo\.{collective}".*?\}}\) : \((.*?)\) ->', program, re.DOTALL)
    shapes = re.findall(r"tensor<([\dx]*)f32>", " ".join(operands))
    return sum(math.prod(map(int, shape.split("x")[:-1])) for shape in shapes)


@pytest.mark.parametrize(
    ("preset", "mode", "chips"),
    [(preset, "jit", 8) for preset in PAPERS]
    + [(preset, "fsdp", 256) for preset in PODS]
    + [pytest.param(preset, "jit", 256, marks=pytest.mark.slow) for preset in PAPERS],
)
def test_the_step_lowers_for_tpu_and_cuda_sums_its_gradients_and_never_calls_the_host(preset, mode, chips):
    step, trace = traced(preset, abstract_mesh(chips), {"parallel": mode})
    parameters = values_in(step.saved["variables"]["params"])
    # For the word vectors of `coco_pod`, each row's sum is reduced in place of the table's gradient.
    rows = chips * trace.args_info[0][1].block["places"].shape[-1]
    reduced = parameters + (rows - 26_001) * 768 * (preset == "coco_pod")
    for platform in ("tpu", "cuda"):
        program = trace.lower(lowering_platforms=(platform,)).as_text()
        assert f"mhlo.num_partitions = {chips} " in program
        assert reduced <= reduced_values(program, "reduce_scatter") < reduced + 100 * chips + 10**5
        assert not re.findall(r"callback|optimization_barrier_|stablehlo\.(?:send|recv|infeed|outfeed)", program)
    sharded = [step.template.optimizer_state, step.template.variables["params"] if mode == "fsdp" else ()]
    on_a_chip = sum(math.prod(x.sharding.shard_shape(x.shape)) for x in jax.tree.leaves(sharded))
    assert on_a_chip < 1.01 * (2 + (mode == "fsdp")) * parameters / chips


def test_a_chip_holds_only_its_own_rows_of_the_ranking_scores():
    program = program_of("coco_pod", chips=32)
    assert "x8192xf32>" in program
    assert "8192x8192x" not in program


def test_float32_means_float32_and_auto_means_bfloat16():
    def matmuls(dtype):
        return re.findall(r"stablehlo\.dot_general.*", program_of("tiny_vqa", {"dtype": dtype, "batch_size": 1024}))

    with jax.default_matmul_precision(None):
        exact, automatic = matmuls("float32"), matmuls("auto")
    assert exact
    assert all("HIGHEST, HIGHEST" in line and "bf16" not in line for line in exact)
    assert sum("bf16" in line for line in automatic) > len(automatic) / 2
    assert parse_config("tiny_vqa").compute_dtype == "float32"


def test_an_accelerator_packs_the_gru_only_with_many_rows_and_gets_a_plain_mcnn(run, tmp_path):
    few, many = (program_of("tiny_vqa", {"batch_size": size}).count("stablehlo.while") for size in (128, 1024))
    assert few < many
    assert program_of("mcnn_wd").count("stablehlo.dot_general") < 40
