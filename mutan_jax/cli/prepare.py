"""`mutan prepare`, and the arguments of any command that reads a table. The docstring is the help text."""

import argparse
from collections.abc import Callable
from typing import Any

import mutan_jax


def prepare(source: str | None = None, **options: Any) -> None:
    """Turn annotations as downloaded, or a table of your own, into a data set."""
    mutan_jax.prepare(source=source, **with_columns(options))


def with_columns(options: dict[str, Any]) -> dict[str, Any]:
    """Gathers each `--column` into `columns`."""
    for role, name in options.pop("column", ()):
        options.setdefault("columns", {}).setdefault(role, []).append(name)
    return options


def add_arguments(add: Callable[..., Any]) -> None:
    add(
        "format", metavar="FORMAT", help="vqa, daquar, easy_vqa, visual_genome; flickr, coco or karpathy; table or tfds"
    )
    add(
        "source",
        metavar="SOURCE",
        nargs="?",
        help="the folder as downloaded, a table or other file of text, or a name in TFDS",
    )
    add("--out", metavar="DATA", required=True, help="a new folder")

    for split in ("train", "val", "test"):
        add(f"--{split}", metavar="FILE", nargs="+", action="extend", help=f"the tables of the {split} split")
    add_table_arguments(add, "image, question, answer, choices, label, caption, split or id")
    add("--skip-blank", action="store_true", help="leave out a table's rows that have no answer, or no words")
    add(
        "--labels",
        choices=["text", "letter", "from0", "from1"],
        help="how a label gives the right one of a question's choices (default: found out)",
    )
    add("--separator", metavar="TEXT", help="what stands between the answers or captions in one cell")
    add(
        "--metric",
        choices=["exact", "vqa", "set"],
        help="default: vqa with ten answers to each question, or else exact",
    )


def add_table_arguments(add: Callable[..., Any], roles: str) -> None:
    add("--part", "--sheet", metavar="NAME", help="the sheet of a workbook, or the key of a JSON file, to read")
    add(
        "--column",
        metavar="ROLE=NAME",
        action="append",
        type=_column,
        help=f"a table's column for {roles}: a name, or 1, 2, ...",
    )
    add("--images", metavar="DIR", help="a table's photos, if they are not in its folder or below it")
    add("--any-folder", action="store_true", help="a table's photos are spread over folders that it does not name")
    add("--skip-missing", action="store_true", help="go without a table's rows whose photo is missing")
    add("--delimiter", metavar="CHARACTER", type=_tab, help="what stands between cells (default: found out)")
    add("--encoding", help="a table's, such as cp1252 (default: found out)")


def _column(text: str) -> tuple[str, str]:
    role, equals, name = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected ROLE=NAME, such as image=Foto, not {text!r}")
    return role, name


def _tab(text: str) -> str:
    return text.replace("\\t", "\t")
