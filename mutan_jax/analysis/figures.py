"""Figures, drawn with no display and no global state."""

import contextlib
import io
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from mutan_jax.aliases import Report
from mutan_jax.storage.paths import PathLike
from mutan_jax.storage.writing import write_atomically

COLORS = ("#2563eb", "#ea580c", "#16a34a", "#9333ea", "#db2777", "#0891b2", "#a16207", "#4b5563")


def draw_sweep(rows: Sequence[Report], x_label: str, y_label: str, out: PathLike) -> None:
    """Draws a line for each series where the rows have an `x`, and else a dot for each row."""
    with _figure(out, 7.5, 4.5 if x_label else 1 + 0.4 * len(rows)) as figure:
        axes = figure.subplots()
        if not x_label:
            names, means = [row["name"] for row in rows], [row["mean"] for row in rows]
            axes.errorbar(means, names, xerr=[row["deviation"] or 0 for row in rows], fmt="o", capsize=3)
            axes.set(xlabel=y_label, ylim=(len(rows) - 0.5, -0.5))
            return
        for series in dict.fromkeys(row["series"] for row in rows):
            own = [row for row in rows if row["series"] == series]
            x, y, spread = zip(*((row["x"], row["mean"], row["deviation"] or 0) for row in own), strict=True)
            color = axes.errorbar(x, y, spread, fmt="o-", capsize=3, label=series)[0].get_color()
            for row in own:
                place = {"xytext": (4, 5), "textcoords": "offset points", "fontsize": 7, "color": color}
                axes.annotate(f"{row['parameters'] / 1e6:.3g} M", (row["x"], row["mean"]), **place)
        axes.set(xlabel=x_label, ylabel=y_label)
        if any(row["series"] for row in rows):
            axes.legend()


def draw_ranks(by_type: Mapping[str, Report], out: PathLike) -> None:
    """Is Figure 6: a bar for each rank alone, under a dotted line for all together."""
    rows, columns = -(-len(by_type) // 2), min(2, len(by_type))
    with _figure(out, 4.5 * columns, 2.6 * rows) as figure:
        for index, (name, scores) in enumerate(by_type.items(), start=1):
            axes = figure.add_subplot(rows, columns, index)
            axes.bar(np.arange(len(scores["alone"])) + 1, scores["alone"])
            axes.axhline(scores["all"], linestyle=":", color="black")
            axes.set(title=f"{name} ({scores['count']:,})", xlabel="Rank", ylabel="Accuracy, %")
            axes.locator_params("x", integer=True)


def draw_spectra(spectra: np.ndarray, out: PathLike) -> None:
    with _figure(out, 7, 4) as figure:
        axes, places = figure.subplots(), np.arange(spectra.shape[1]) + 1
        low, median, high = np.percentile(spectra, [5, 50, 95], axis=0)
        axes.fill_between(places, low, high, alpha=0.3, label="90% of the slices")
        axes.plot(places, median, ".-", label="Median")
        axes.set(xlabel="Place", ylabel="Singular value")
        axes.legend()


def curves_svgs(curves: Mapping[str, Sequence[Report]], score: str) -> dict[str, bytes]:
    """Draws the lines of each run's `metrics.jsonl`, by title: the loss, and the first `score` of each validation."""
    names = (name for lines in curves.values() for line in lines for name in line if name.startswith("val_"))
    titles = {"loss": "Training loss"} | dict.fromkeys(itertools.islice(names, 1), f"{score} on val, %")
    return {title: _curve_svg(curves, key, title) for key, title in titles.items()}


def _curve_svg(curves: Mapping[str, Sequence[Report]], key: str, title: str) -> bytes:
    content = io.BytesIO()
    with _drawing(content, "svg", 4.4, 3.2) as figure:
        axes = figure.subplots()
        for color, (name, lines) in zip(itertools.cycle(COLORS), curves.items()):
            if points := [(line["step"], line[key]) for line in lines if key in line]:
                # The label starts with a space, as Matplotlib hides one that starts with an underscore.
                axes.plot(*zip(*points, strict=True), ".-" if len(points) < 30 else "-", color=color, label=f" {name}")
        axes.set(xlabel="Step", title=title)
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
    return content.getvalue()


@contextlib.contextmanager
def _figure(out: PathLike, width: float, height: float) -> Iterator[Figure]:
    content = io.BytesIO()
    with _drawing(content, "png", width, height) as figure:
        yield figure
    write_atomically(Path(out), content.getvalue())


@contextlib.contextmanager
def _drawing(content: io.BytesIO, format: str, width: float, height: float) -> Iterator[Figure]:
    with matplotlib.rc_context({"text.parse_math": False}):  # Or a name with two $ would be read as a formula.
        figure = Figure((width, height), layout="constrained")
        yield figure
        figure.savefig(content, format=format, dpi=110)
