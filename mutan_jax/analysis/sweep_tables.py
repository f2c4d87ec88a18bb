"""A sweep's rows as Markdown, CSV and LaTeX. In each, a name that a user gave stays text."""

from collections.abc import Callable, Sequence
from typing import Any

from mutan_jax.aliases import Report
from mutan_jax.runs.notes import overlap_notes
from mutan_jax.storage.spreadsheets import delimited, markdown_text

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
_LATEX |= {letter: f"\\{letter}" for letter in "&%$#_{}"}


def table(rows: Sequence[Report]) -> str:
    """Returns Markdown."""
    header, *body = _cells(rows, markdown_text)
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *body)]
    lines.insert(1, "|" + "---|" * len(header))
    notes = dict.fromkeys(note for row in rows for note in overlap_notes(row))
    return "\n\n".join(["\n".join(lines), *notes]) + "\n"


def latex(rows: Sequence[Report]) -> str:
    """Returns a `tabular`, for the package booktabs."""
    header, *body = _cells(rows, str)
    lines = [" & ".join(cell.translate(str.maketrans(_LATEX)) for cell in cells) + r" \\" for cells in (header, *body)]
    start = rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}"
    return "\n".join([start, r"\toprule", lines[0], r"\midrule", *lines[1:], r"\bottomrule", r"\end{tabular}", ""])


def as_csv(rows: Sequence[Report]) -> bytes:
    """Has each number in full, in a column of its own."""
    types, plain = _types(rows), ("name", "parameters", "flops", "step_ms", "mean", "deviation", "difference")

    def cells(row: Report) -> list[Any]:
        interval = row["interval"] or (None, None)
        return [*map(row.get, plain), *interval, len(row["scores"]), *map(row["by_type"].get, types)]

    return delimited([*plain, "low", "high", "seeds", *(f"type: {kind}" for kind in types)], map(cells, rows))


def _types(rows: Sequence[Report]) -> list[str]:
    return list(dict.fromkeys(kind for row in rows for kind in row["by_type"]))


def _cells(rows: Sequence[Report], escaped: Callable[[str], str]) -> list[list[str]]:
    """The spread is the standard deviation over the seeds."""
    types = _types(rows)

    def text(value: str) -> str:
        return escaped(" ".join(value.split()))

    def of_row(row: Report) -> list[str]:
        done = len(row["scores"])
        seeds = str(done) if done == row["seeds"] else f"{done} of {row['seeds']}"
        if not done:
            return [text(row["name"]), *[""] * (5 + len(types)), seeds]
        score = f"{row['mean']:.2f}" + ("" if row["deviation"] is None else f" ± {row['deviation']:.2f}")
        if (unseen := row.get("unseen")) and unseen["count"]:
            score += f" (the {unseen['count']:,} unseen: {unseen['mean']:.2f})"
        difference = (
            "{:+.2f} ({:+.2f} to {:+.2f})".format(row["difference"], *row["interval"]) if row["interval"] else ""
        )
        costs = f"{row['parameters']:,}", f"{row['flops'] / 1e6:,.2f}", f"{row['step_ms']:,.1f}"
        by_type = (f"{row['by_type'][kind]:.1f}" if kind in row["by_type"] else "" for kind in types)
        return [text(row["name"]), *costs, score, difference, *by_type, seeds]

    baseline = next(row["name"] for row in rows if row["is_baseline"])
    costs = "Parameters besides the encoder", "MFLOP", "Step, ms"
    return [["Model", *costs, "Score", f"Less {text(baseline)}", *map(text, types), "Seeds"], *map(of_row, rows)]
