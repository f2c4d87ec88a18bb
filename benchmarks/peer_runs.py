"""Timing the VQA peer in each of its forms. It is handed each batch ready, in its own layout, and imports no JAX."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.measure import Cost, median_seconds, peak_gigabytes, steady_seconds
from benchmarks.peer import PackedEncoder, Peer

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def best_forms() -> list[tuple[str, ...]]:
    """Returns those worth trying. On a CPU, `nn.GRU` has no kernel of its own."""
    if DEVICE == "cpu":
        return [("bfloat16",), ("bfloat16", "compile")]
    with_cudnn = "bfloat16", "cudnn"
    return [("bfloat16", "compile"), with_cudnn, (*with_cudnn, "compile"), (*with_cudnn, "compile", "graphs")]


def cost_per_batch(sizes: dict[str, Any], batches: Sequence[Path], form: tuple[str, ...], training: bool) -> Cost:
    """`sizes` are the arguments of `Peer`. The first batches are not timed."""
    model = Peer(**sizes)
    if "cudnn" in form:
        model.seq2vec = PackedEncoder(sizes["words"], sizes["config"]["encoder"])
    model.to(DEVICE).train(training)
    if "compile" in form:  # Part by part, as the whole would compile anew for each longest question.
        warnings.filterwarnings("ignore", module="torch._dynamo")  # Of the authors' dropout, which it leaves as it is.
        model.answer = torch.compile(model.answer, mode="reduce-overhead" if "graphs" in form else None)
        if "cudnn" not in form:
            model.seq2vec.rnn.gru_cell.compile()
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, fused=bool(form) or None)

    def run(batch: Sequence[torch.Tensor]) -> None:
        tokens, features, labels = batch
        optimizer.zero_grad()
        with torch.autocast(DEVICE, torch.bfloat16, "bfloat16" in form), torch.inference_mode(not training):
            logits = model(tokens, features)
        if training:
            torch.nn.functional.cross_entropy(logits.float(), labels).backward()
            optimizer.step()
        logits.argmax(-1).cpu()

    def load(number: int) -> Sequence[torch.Tensor]:
        tokens, features, labels = (
            torch.from_numpy(np.load(batches[number])[name]).to(DEVICE) for name in ("tokens", "features", "labels")
        )
        return tokens.long(), features.movedim(-1, 1).contiguous().float(), labels[:, 0].long()

    seconds = steady_seconds(run, load, len(batches), on_gpu=DEVICE == "cuda")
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
