"""A preset's training step at its real sizes, traced with no data, and what it sends between devices."""

import collections
import functools
import math
import re
from typing import Any

import jax
import numpy as np
from jax import ShapeDtypeStruct

from benchmarks.synthetic import ANSWERS, GRID, WORDS
from mutan_jax.features.shards import DTYPE
from mutan_jax.nn.backend import as_for_an_accelerator
from mutan_jax.tasks import TASKS
from mutan_jax.text.vocabulary import Vocabulary
from mutan_jax.training.config import Config
from mutan_jax.training.parallel import ParallelStep
from mutan_jax.training.step import create_state
from mutan_jax.training.step_runner import padded_batch_size

_COLLECTIVE = re.compile(r"= (.+?) (all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute)(?:-start)?\(")
_ARRAY = re.compile(r"[a-z]+(\d*)\[([\d,]*)\]")


def traced_step(config: Config, mesh: Any, max_words: int = 0) -> Any:
    """Returns `jax.jit(step).trace` of the step that `mutan train` would run on a `mesh` of accelerators."""
    is_vqa, shape = config.task == "vqa", GRID if config.feature_kind == "grid" else GRID[-1:]
    vocabulary = Vocabulary([f"w{n}" for n in range(WORDS)], [f"a{n}" for n in range(ANSWERS * is_vqa)])
    spec = TASKS[config.task].spec(config, vocabulary, shape, {})
    optimizer = config.optimizer.build(config.optimizer.build_schedule(10_000, config.batch_size))
    state = jax.eval_shape(functools.partial(create_state, optimizer=optimizer), spec.template(), key=jax.random.key(0))
    row = {"tokens": ((max_words or config.text.max_words,), np.int32), "features": (shape, DTYPE), "valid": ((), bool)}
    row |= {"labels": ((1,), np.int32), "weights": ((1,), np.float32)} if is_vqa else {"images": ((), np.int32)}
    size = padded_batch_size(config, mesh.size)
    batch = {name: ShapeDtypeStruct((size, *shape), dtype) for name, (shape, dtype) in row.items()}
    step = ParallelStep(config.parallel, mesh, state, spec.loss, config.accumulation if is_vqa else 1)
    with as_for_an_accelerator():
        return step.jitted.trace(state, batch, ShapeDtypeStruct((mesh.size, 2), np.float32))


def collective_bytes(compiled: Any) -> dict[str, int]:
    """Returns the size of the results of each kind of collective, on one device."""
    sizes: collections.Counter[str] = collections.Counter()
    for results, kind in _COLLECTIVE.findall(compiled.as_text()):
        for bits, shape in _ARRAY.findall(results):
            sizes[kind] += int(bits or 8) // 8 * math.prod(int(size) for size in shape.split(",") if size)
    return dict(sizes)


def size_of(tree: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
