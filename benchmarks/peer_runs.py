"""Timing the VQA peer in each of its forms. It is handed each batch ready, in its own layout, and imports no JAX."""

import functools
import statistics
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.measure import Cost, median_seconds, peak_gigabytes, seconds_of
from benchmarks.peer import PackedEncoder, Peer

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WARMUP = 2


def best_forms() -> list[tuple[str, ...]]:
    """Returns those worth trying. On a CPU, `nn.GRU` has no kernel of its own."""
    return [
        ("bfloat16",),
        ("bfloat16", "compile"),
        *[("bfloat16", "cudnn"), ("bfloat16", "cudnn", "compile")] * (DEVICE == "cuda"),
    ]


def cost_per_batch(sizes: dict[str, Any], batches: Sequence[Path], form: tuple[str, ...], training: bool) -> Cost:
    """`sizes` are the arguments of `Peer`. The first batches are not timed."""
    model = Peer(**sizes)
    if "cudnn" in form:
        model.seq2vec = PackedEncoder(sizes["words"], sizes["config"]["encoder"])
    model.to(DEVICE).train(training)
    if "compile" in form:  # Part by part, as the whole would compile anew for each longest question.
        warnings.filterwarnings("ignore", module="torch._dynamo")  # Of the authors' dropout, which it leaves as it is.
        model.answer = torch.compile(model.answer)
        if "cudnn" not in form:
            model.seq2vec.rnn.gru_cell.compile()
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, fused=bool(form) or None)

    def run(tokens: torch.Tensor, features: torch.Tensor, labels: torch.Tensor) -> None:
        with torch.autocast(DEVICE, torch.bfloat16, "bfloat16" in form), torch.inference_mode(not training):
            logits = model(tokens, features)
        if training:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(logits.float(), labels).backward()
            optimizer.step()
        logits.argmax(-1).cpu()

    def timed(file: Path) -> float:
        tokens, features, labels = (
            torch.from_numpy(np.load(file)[name]).to(DEVICE) for name in ("tokens", "features", "labels")
        )
        features = features.movedim(-1, 1).contiguous().float()
        return seconds_of(functools.partial(run, tokens.long(), features, labels[:, 0].long()))

    seconds = statistics.fmean([timed(file) for file in batches][WARMUP:])
    return Cost(seconds, torch.cuda.max_memory_allocated() / 1e9 if DEVICE == "cuda" else peak_gigabytes())


def matrix_rates(shape: tuple[int, int, int]) -> list[float]:
    def rate(dtype: torch.dtype) -> float:
        left, right = (torch.ones(size, dtype=dtype, device=DEVICE) for size in (shape[:2], shape[1:]))
        return 2e-9 * np.prod(shape) / median_seconds(lambda: (left @ right)[0, 0].item())

    return [rate(torch.float32), rate(torch.bfloat16)]


def fusion_seconds(make: Callable[[], torch.nn.Module], shapes: Sequence[tuple[int, ...]]) -> float:
    """Times a fusion forward and backward, to its parameters and both inputs."""
    fusion, inputs = make().to(DEVICE), [torch.randn(shape, device=DEVICE, requires_grad=True) for shape in shapes]

    def both() -> None:
        torch.autograd.grad(fusion(inputs).square().sum(), [*inputs, *fusion.parameters()])[0].sum().item()

    return median_seconds(both, 5)
