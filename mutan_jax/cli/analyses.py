"""`mutan sweep`, and the subcommands of `mutan analyze`. The docstrings are the help texts."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import mutan_jax
from mutan_jax.aliases import Report
from mutan_jax.cli.printing import Result, scores_result
from mutan_jax.runs.notes import overlap_notes

logger = logging.getLogger(__name__)


def sweep(**options: Any) -> None:
    """Train a grid of configs over several seeds, and print a table. Repeat the command to continue."""
    from mutan_jax.analysis.sweep_tables import table

    print(table(mutan_jax.sweep(**options)), end="")


def ranks(run: str, out: str | None = None, **options: Any) -> Result:
    """Print the accuracy of each rank alone, by type of question (Figure 6)."""
    from mutan_jax.analysis.figures import draw_ranks

    report = mutan_jax.accuracy_by_rank(_load(run, "vqa", out, options.get("data")), **options)
    if out:
        draw_ranks(report, out)
    rows = report | {f"{kind}, unseen": row["unseen"] for kind, row in report.items() if "all" in row.get("unseen", ())}
    width = max(map(len, rows))
    lines = [f"{'':{width}}   count    all   each rank alone"]
    for kind, row in rows.items():
        alone = " ".join(f"{score:5.1f}" for score in row["alone"])
        lines.append(f"{kind:{width}} {row['count']:7,} {row['all']:6.1f}  {alone}")
    return Result(report, lines + overlap_notes(next(iter(report.values()))))


def attention(run: str, image: str, question: str, out: str) -> None:
    """Draw where each rank of the attention looks on its own, averaged over the glimpses (Figure 7)."""
    loaded = _load(run, "vqa", out, inputs=[image])
    maps = mutan_jax.attention_by_rank(loaded, image, question).mean(axis=1)
    mutan_jax.draw_attention(loaded.seen(image), maps, f"{question}  {loaded.ask(image, question).answer}", out, "rank")


def compare(first: str, second: str, **options: Any) -> Result:
    """Print the difference in accuracy between two runs, with a bootstrap interval over images."""
    report = mutan_jax.compare(mutan_jax.load(first, "vqa"), mutan_jax.load(second, "vqa"), **options)

    def lines(part: Report) -> Iterator[str]:
        low, high = part["interval"]
        yield f"{part['first']:6.2f}%  {first}"
        yield f"{part['second']:6.2f}%  {second}"
        yield f"{part['difference']:+6.2f}   95% interval {low:+.2f} to {high:+.2f}, over {part['images']:,} images"

    return scores_result(report, lines)


def spectra(run: str, out: str | None = None, **options: Any) -> Result:
    """Print how much of a trained core each rank keeps, from the singular values of its slices."""
    from mutan_jax.analysis.figures import draw_spectra

    values = mutan_jax.spectra(_load(run, None, out), **options)
    if out:
        draw_spectra(values, out)
    energy = (values.astype(float) ** 2).sum(axis=0)
    rows = zip(itertools.count(1), values.mean(axis=0), energy.cumsum() / energy.sum())
    lines = [f"{rank:4} {mean:20.4g} {kept:31.2%}" for rank, mean, kept in rows]
    return Result(values.tolist(), ["rank  mean singular value  share of the squared norm kept", *lines])


def truncate(run: str, **options: Any) -> None:
    """Write a run whose core is cut to a lower rank by SVD, to evaluate or to fine-tune."""
    mutan_jax.truncate(mutan_jax.load(run), **options)
    logger.info("Wrote %s", options["out"])


def equation(**options: Any) -> Result:
    """Print the factors, the order of contraction and the costs of a core's equation."""
    report = mutan_jax.explain(**options)
    lines = [
        f"{name}: {' x '.join(map(str, factor['shape']))}, starting with deviation {factor['deviation']:.3g}"
        for name, factor in report["factors"].items()
    ]
    lines.append(f"{report['parameters']:,} parameters")
    for use, plan in report["uses"].items():
        lines.append(f"For {use}, {plan['flops']:,} FLOP: {', then '.join(plan['order'])}")
    return Result(report, lines)


def _load(run: str, task: str | None, out: str | None, data: str | None = None, inputs: Sequence[str] = ()) -> Any:
    loaded = mutan_jax.load(run, task)
    if out:
        loaded.require_output(out, data, inputs)
    return loaded
