"""XLA's GPU compiler needs no GPU, so what users would run is compiled for H100s. `make test-full` installs it."""

import os
import subprocess

import pytest

from tests import toy
from tests.training.test_lowering import PAPERS, PODS

PYTHON = toy.ROOT / ".venv-cuda/bin/python"
TARGET = toy.SHARED / "reference/h100.txtpb"
PROGRAM = """
import pathlib, jax, numpy as np
from jax.experimental import topologies
from jax.sharding import NamedSharding, PartitionSpec
from mutan_jax.config import parse_config
from mutan_jax.models.resnet import ResNet
from mutan_jax.nn.backend import as_for_an_accelerator
from mutan_jax.parallel.devices import mesh_of
from mutan_jax.planning.made_up import MadeUpTraining
from tests.training.test_lowering import traced

target = pathlib.Path({target!r}).read_text()
mesh = mesh_of(topologies.get_topology_desc("t", "cuda", target_config=target, topology="1x1x8").devices)

def compiled(function, *arguments):
    whole = NamedSharding(mesh, PartitionSpec())
    arguments = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=whole), arguments)
    return jax.jit(function).lower(*arguments).compile().as_text()

array = jax.ShapeDtypeStruct
with as_for_an_accelerator():
{body}
"""
EVALUATION = """
    spec = MadeUpTraining(parse_config("mutan_att"), 0.001).spec
    def answer(variables, tokens, grids):
        return spec.answer_groups(variables, (spec.encode(variables, tokens).reshape(len(grids), 4, -1), grids))
    print(compiled(answer, spec.template(), array((256, 19), np.int32), array((64, *spec.shape), np.float16)))
"""
EXTRACTION = """
    from flax import traverse_util
    model = ResNet(depths=(3, 4, 6, 3))
    shapes = model.kernel_shapes().items()
    layers = {path: {"kernel": array(shape, "float32"), "bias": array(shape[-1:], "float32")} for path, shape in shapes}
    variables = {"params": traverse_util.unflatten_dict(layers)}
    print(compiled(model.apply, variables, array((32, 448, 448, 3), np.float32)))
"""

pytestmark = [pytest.mark.slow, toy.needs_shared, pytest.mark.skipif(not PYTHON.exists(), reason="needs .venv-cuda")]


def program_text(body):
    program = PROGRAM.format(target=str(TARGET), body=body)
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": ""}
    finished = subprocess.run([PYTHON, "-c", program], cwd=toy.ROOT, env=environment, capture_output=True, text=True)
    assert not finished.returncode, finished.stderr[-3000:]
    return finished.stdout


@pytest.mark.parametrize("preset", PODS + PAPERS)
def test_the_step_compiles(preset):
    text = program_text(f"    print(traced({preset!r}, mesh)[1].lower().compile().as_text())")
    assert "reduce-scatter" in text
    assert "__cublas" in text or "__triton" in text


@pytest.mark.parametrize(("body", "kernel"), [(EVALUATION, "bf16"), (EXTRACTION, "conv")], ids=["evaluate", "extract"])
def test_using_a_model_compiles(body, kernel):
    assert kernel in program_text(body)
