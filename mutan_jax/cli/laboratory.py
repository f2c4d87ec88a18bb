"""`mutan sweep`, and the subcommands of `mutan analyze`. The docstrings are the help texts."""

import json
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import mutan_jax
from mutan_jax.cli.printing import print_notes, print_with_unseen

logger = logging.getLogger(__name__)


def sweep(**options: Any) -> None:
    """Train a grid of configs over several seeds, and print a table. Repeat the command to continue."""
    from mutan_jax.analysis.sweeps import table

    print(table(mutan_jax.sweep(**options)), end="")


def ranks(run: str, out: str | None = None, as_json: bool = False, **options: Any) -> None:
    """Print the accuracy of each rank alone, by type of question (Figure 6)."""
    from mutan_jax.analysis.figures import draw_ranks

    report = mutan_jax.accuracy_by_rank(_load(run, "vqa", out, options.get("data")), **options)
    if out:
        draw_ranks(report, out)
    if as_json:
        print(json.dumps(report))
        return
    rows = {}
    for kind, row in report.items():
        rows[kind] = row
        if row.get("unseen", {}).get("count"):
            rows[f"{kind}, unseen"] = row["unseen"]
    width = max(map(len, rows))
    print(f"{'':{width}}   count    all   each rank alone")
    for kind, row in rows.items():
        print(f"{kind:{width}} {row['count']:7,} {row['all']:6.1f} ", *(f"{score:5.1f}" for score in row["alone"]))
    print_notes(next(iter(report.values())))


def attention(run: str, image: str, question: str, out: str) -> None:
    """Draw where each rank of the attention looks on its own, averaged over the glimpses (Figure 7)."""
    loaded = _load(run, "vqa", out, inputs=[image])
    maps = mutan_jax.attention_by_rank(loaded, image, question).mean(axis=1)
    mutan_jax.draw_attention(image, maps, f"{question}  {loaded.ask(image, question).answer}", out, "rank")


def compare(first: str, second: str, as_json: bool = False, **options: Any) -> None:
    """Print the difference in accuracy between two runs, with a bootstrap interval over images."""
    report = mutan_jax.compare(mutan_jax.load(first, "vqa"), mutan_jax.load(second, "vqa"), **options)
    if as_json:
        print(json.dumps(report))
        return

    def show(part: Mapping[str, Any]) -> None:
        low, high = part["interval"]
        print(f"{part['first']:6.2f}%  {first}\n{part['second']:6.2f}%  {second}")
        print(f"{part['difference']:+6.2f}   95% interval {low:+.2f} to {high:+.2f}, over {part['images']:,} images")

    print_with_unseen(report, show)


def spectra(run: str, out: str | None = None, as_json: bool = False, **options: Any) -> None:
    """Print how much of a trained core each rank keeps, from the singular values of its slices."""
    from mutan_jax.analysis.figures import draw_spectra

    values = mutan_jax.spectra(_load(run, None, out), **options)
    if out:
        draw_spectra(values, out)
    if as_json:
        print(json.dumps(values.tolist()))
        return
    energy = (values.astype(float) ** 2).sum(axis=0)
    print("rank  mean singular value  share of the squared norm kept")
    for rank, (mean, kept) in enumerate(zip(values.mean(axis=0), energy.cumsum() / energy.sum(), strict=True), start=1):
        print(f"{rank:4} {mean:20.4g} {kept:31.2%}")


def truncate(run: str, **options: Any) -> None:
    """Write a run whose core is cut to a lower rank by SVD, to evaluate or to fine-tune."""
    mutan_jax.truncate(mutan_jax.load(run), **options)
    logger.info("Wrote %s", options["out"])


def equation(as_json: bool = False, **options: Any) -> None:
    """Print the factors, the order of contraction and the costs of a core's equation."""
    report = mutan_jax.explain(**options)
    if as_json:
        print(json.dumps(report))
        return
    for name, factor in report["factors"].items():
        print(f"{name}: {' x '.join(map(str, factor['shape']))}, starting with deviation {factor['deviation']:.3g}")
    print(f"{report['parameters']:,} parameters")
    for use, plan in report["uses"].items():
        print(f"For {use}, {plan['flops']:,} FLOP: {', then '.join(plan['order'])}")


def _load(run: str, task: str | None, out: str | None, data: str | None = None, inputs: Sequence[str] = ()) -> Any:
    loaded = mutan_jax.load(run, task)
    if out:
        loaded.require_output(out, data, inputs)
    return loaded
