"""`mutan prepare` and its arguments. The docstring is the help text."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any

import mutan_jax


def prepare(column: Sequence[tuple[str, str]] = (), **options: Any) -> None:
    """Turn annotations as downloaded, or a table of your own, into a data set."""
    for role, name in column:
        options.setdefault("columns", {}).setdefault(role, []).append(name)
    mutan_jax.prepare(**options)


def add_arguments(add: Callable[..., Any]) -> None:
    add(
        "format", metavar="FORMAT", help="vqa, daquar, easy_vqa, visual_genome; flickr, coco or karpathy; table or tfds"
    )
    add("source", metavar="SOURCE", help="the folder as downloaded, a table or other file of text, or a name in TFDS")
    add("--out", metavar="DATA", required=True, help="a new folder")

    add(
        "--column",
        metavar="ROLE=NAME",
        action="append",
        type=_column,
        help="a table's column for image, question, answer, caption, split or id",
    )
    add("--images", metavar="DIR", help="a table's photos, if they are not in its folder or below it")
    add("--skip-missing", action="store_true", help="leave out a table's rows whose photo is missing")
    add("--separator", metavar="TEXT", help="what stands between the answers or captions in one cell")
    add(
        "--metric",
        choices=["exact", "vqa", "set"],
        help="default: vqa with ten answers to each question, or else exact",
    )
    add("--delimiter", metavar="CHARACTER", type=_tab, help="what stands between cells (default: found out)")
    add("--encoding", help="a table's, such as cp1252 (default: found out)")


def _column(text: str) -> tuple[str, str]:
    role, equals, name = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected ROLE=NAME, such as image=Foto, not {text!r}")
    return role, name


def _tab(text: str) -> str:
    return text.replace("\\t", "\t")
