"""The commands' arguments. An option that is left out takes the default of the function behind it."""

import argparse
import csv
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import shtab

from mutan_jax.cli import analyses, commands, prepare

_OVERRIDE = "--config."
_BY_HAND = {"coordinator", "num_processes", "process_id"}
_RUN: dict[str, Any] = {"metavar": "RUN", "help": "a run folder, an export, or hf://owner/name"}
_DATA: dict[str, Any] = {"metavar": "DATA", "help": "a prepared data set (default: the one of training)"}
_NAME: dict[str, Any] = {"help": "keep these features beside others, for --config.features.name"}


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        import importlib.metadata  # It would slow down --help.

        print(f"mutan-jax {importlib.metadata.version('mutan-jax')}")
        parser.exit()


def parse(argv: Sequence[str]) -> tuple[Callable, dict[str, Any], dict[str, Any] | None]:
    """Returns the command, its options and, for one host of several, those of `hosts.joined`."""
    parser = _parser()
    namespace, rest = parser.parse_known_args(argv)
    options = vars(namespace)
    command = options.pop("command")
    del options["version"], options["print_completion"]
    words = iter(rest)
    for word in words:
        if command not in (commands.train, commands.plan, analyses.sweep) or not word.startswith(_OVERRIDE):
            parser.error(f"unrecognized argument: {word}")
        key, has_value, value = word.removeprefix(_OVERRIDE).partition("=")
        options.setdefault("overrides", {})[key] = value if has_value else next(words, "")
    return command, options, _job(parser, options)


def _job(parser: argparse.ArgumentParser, options: dict[str, Any]) -> dict[str, Any] | None:
    detect = options.pop("distributed", False)
    job = {name: options.pop(name) for name in (*_BY_HAND, "heartbeat_timeout") if name in options}
    given = len(job.keys() & _BY_HAND)
    if (detect or job) and given != (0 if detect else len(_BY_HAND)):
        parser.error("give either --distributed, or all of --coordinator, --num-processes and --process-id")
    if given and not (
        re.fullmatch(r".+:\d{1,5}", job["coordinator"]) and 0 <= job["process_id"] < job["num_processes"]
    ):
        parser.error("--coordinator must be HOST:PORT, and --process-id at least 0 and below --num-processes")
    if job.get("heartbeat_timeout", 1) < 1:
        parser.error("--heartbeat-timeout must be at least 1")
    return job if detect or job else None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("mutan", description="Visual question answering and image-sentence retrieval.")
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version and exit")
    shtab.add_argument_to(parser, "--print-completion")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    command = functools.partial(_command, subparsers)
    step: dict[str, Any] = {"type": int, "metavar": "N", "help": "use the weights of this step (default: the best)"}

    add = command(commands.demo)
    add("--task", choices=["vqa", "retrieval"], help="default: vqa")
    add("--workdir", metavar="RUN", help="the folder to work in (default: runs/demo or runs/demo_retrieval)")

    prepare.add_arguments(command(prepare.prepare))

    add = command(commands.extract)
    add("data", metavar="DATA", help="a prepared data set")
    add("--images", metavar="DIR", help="the photos, if they are not with the annotations")
    add(
        "--backbone",
        metavar="NAME_OR_DIR",
        help="a ResNet, SigLIP, CLIP, DINOv2 or ViT, on the hub or in a folder (default: microsoft/resnet-152)",
    )
    add("--size", type=int, help="the side in pixels (default: a transformer's own, and 448 for a ResNet)")
    add("--pooled", action="store_true", help="keep no grids, which only models of regions need")
    add("--relu", choices=["before", "after"], help="where to take a ResNet's features (default: before the last ReLU)")
    add("--stages", type=int, help="how many of the ResNet's last stages give channels (default: 1)")
    add("--name", **_NAME)
    add("--skip-damaged", action="store_true", help="go without the photos that cannot be read")

    add = command(commands.import_features)
    add("data", metavar="DATA", help="a prepared data set")
    add("files", metavar="FILE", nargs="+", help="HDF5, .npy, .npz or .tsv, or a folder of them, such as SCAN's")
    add("--names", metavar="FILE", help="line i names the image of row i (default: the .txt beside the file)")
    add("--origin", metavar="NAME", help="of the backbone and preprocessing, for runs to check (default: a digest)")
    add("--channels", choices=["first", "last"], help="where the shape leaves it open")
    add("--pooled", action="store_true", help="keep only the mean of each image's regions")
    add("--name", **_NAME)

    add = command(commands.inspect)
    add("folder", metavar="DATA_OR_RUN", help="a data set or a run")
    add("--data", **_DATA)
    add("--rows", type=int, metavar="N", help="sample rows from each split (default: 3)")

    add = command(commands.train, "Change a setting with --config.KEY=VALUE, as in --config.model.fusion.rank=5.")
    add("--config", metavar="PRESET_OR_FILE", required=True, help="a preset, a Python file, or a run for its config")
    add("--data", metavar="DATA", required=True, action="append", help="a data set; more add training questions")
    add("--init-from", metavar="RUN", help="start from this run's weights")
    add("--workdir", metavar="RUN", required=True, help="the run folder, local or gs://")

    add = command(commands.plan, "Change a setting with --config.KEY=VALUE.")
    add("--config", metavar="PRESET_OR_FILE", required=True, help="a preset or a Python file")
    add("--chips", metavar="TYPE-COUNT", help="such as v5e-32 or h100-8; also v4, v5p, v6e, l4, a100 and h200")
    add("--data", metavar="DATA", action="append", help="a data set (default: the sizes of VQA v2 or COCO)")
    add("--measure", action="store_true", help="run a short job on the devices at hand")

    add = command(commands.evaluate)
    add("runs", nargs="+", **_RUN)
    add("--data", **_DATA)
    add("--split", help="default: val")
    add("--step", **step)
    add("--rules", choices=["2021", "2016"], help="the official scorer's year (default: the config's)")
    _add_rerank_options(add)

    add = command(commands.predict)
    add("runs", nargs="+", **_RUN)
    add("--data", **_DATA)
    add("--split", help="default: test")
    add("--step", **step)
    add("--out", metavar="FILE", required=True, help="the official .json, or a .csv, .tsv, .xlsx or .jsonl")

    add = command(commands.score)
    add("results", metavar="RESULTS", help="a results file, as from `mutan predict`")
    add("annotations", metavar="ANNOTATIONS", help="a VQA annotations file, or a .txt file of DAQUAR")
    add("--rules", choices=["2021", "2016"], help="the official scorer's year (default: 2021)")

    add = command(commands.ask)
    add("run", **_RUN)
    add("image", metavar="IMAGE", nargs="?", help="a photo")
    add("question", metavar="QUESTION", nargs="?")
    _add_bulk_options(add)
    add("--attention", metavar="OUT.png", help="also draw where the model looked")
    add("--choices", metavar="A,B,C", type=_choices, help='pick among these answers; quote one with a comma: "a, b",c')

    add = command(commands.search)
    add("run", **_RUN)
    add("--text", help="a sentence, to find photos")
    add("--image", metavar="FILE", help="a photo, to find a data set's captions or a folder's similar photos")
    _add_gallery_options(add)
    _add_bulk_options(add)
    add("--top", type=int, help="the number of results (default: 10)")

    add = command(commands.serve)
    add("runs", nargs="+", **_RUN)
    _add_gallery_options(add)
    add("--host", help="the address to listen on; the page has no login (default: 127.0.0.1)")
    add("--port", type=int, help="default: the first free one from 7860")

    add = command(commands.report)
    add("runs", nargs="+", **_RUN)
    add("--data", **_DATA)
    add("--split", help="default: val")
    add("--out", metavar="FILE", help="default: report.html")

    add = command(commands.export)
    add("run", **_RUN)
    add("--out", metavar="DIR", required=True, help="a new folder")
    add("--step", **step)

    add = command(commands.import_run)
    add("source", metavar="SOURCE", help="hf://owner/name or a folder, of towers; or the authors' checkpoint or folder")
    add("--out", metavar="RUN", required=True, help="a new folder")
    add("--vocabulary", metavar="DIR", help="the folder of wid_to_word.pickle and aid_to_ans.pickle (default: SOURCE)")
    add("--data", metavar="DATA", help="a data set with the very features that it takes")

    add = command(analyses.sweep, "--config.KEY=VALUE changes a setting in every run.")
    add("--config", metavar="SWEEP", required=True, help="table1, figure4, figure5, a Python file, or one preset")
    add("--data", metavar="DATA", required=True, help="a prepared data set with features")
    add("--workdir", metavar="DIR", required=True, help="the folder for the runs, the table and the figure")
    add("--split", help="the one to score (default: val)")
    add("--seeds", type=int, help="the number of seeds (default: the sweep's)")
    add("--folds", metavar="K", type=int, help="cross-validate by photo over train and val")
    add("--baseline", metavar="NAME", help="the row that the others are held against (default: the first)")
    add("--part", metavar="I/N", type=_part, help="train only this share of the runs, with I from 1")

    analyze = subparsers.add_parser("analyze", help="Look inside a trained fusion, or compare two runs.")
    _add_analyses(functools.partial(_command, analyze.add_subparsers(metavar="ANALYSIS", required=True)))
    return parser


def _add_analyses(command: Callable[..., Any]) -> None:
    part: dict[str, Any] = {"choices": ["fusion", "attention"], "help": "default: fusion"}
    figure: dict[str, Any] = {"metavar": "OUT.png", "help": "draw the figure"}

    add = command(analyses.ranks)
    add("run", **_RUN)
    add("--data", **_DATA)
    add("--split", help="default: val")
    add("--part", **part)
    add("--types", nargs="+", metavar="TYPE", help='such as "is there" (default: all, and the five commonest)')
    add("--out", **figure)

    add = command(analyses.attention)
    add("run", **_RUN)
    add("image", metavar="IMAGE", help="a photo")
    add("question", metavar="QUESTION")
    add("--out", required=True, **figure)

    add = command(analyses.compare)
    add("first", **_RUN)
    add("second", **_RUN)
    add("--data", **_DATA)
    add("--split", help="default: val")

    add = command(analyses.spectra)
    add("run", **_RUN)
    add("--part", **part)
    add("--out", **figure)

    add = command(analyses.truncate)
    add("run", **_RUN)
    add("--rank", type=int, required=True)
    add("--part", **part)
    add("--out", metavar="RUN", required=True, help="a new folder")

    add = command(analyses.equation)
    add("equation", metavar="EQUATION", help="such as 'q,qro,v,vro->o'")
    add("--sizes", help="such as r=10,o=200")


def _command(subparsers: Any, function: Callable, epilog: str | None = None) -> Callable[..., Any]:
    """Adds a command, and returns what adds its arguments."""
    parser = subparsers.add_parser(
        function.__name__.replace("_", "-"),
        help=function.__doc__,
        description=function.__doc__,
        epilog=epilog,
        allow_abbrev=False,
        argument_default=argparse.SUPPRESS,
    )
    parser.set_defaults(command=function)
    if function.__annotations__["return"]:
        parser.add_argument("--json", dest="as_json", action="store_true", help="print JSON")
    if function.__name__ not in ("demo", "prepare", "extract", "import_features", "score", "import_run", "equation"):
        parser.add_argument("--plugin", metavar="FILE", action="append", help="run this file, which registers a module")
    if function in (commands.extract, commands.train, commands.plan, commands.evaluate, commands.predict):
        _add_job_options(parser.add_argument_group("on several hosts").add_argument)
    return parser.add_argument


def _choices(text: str) -> list[str]:
    return next(csv.reader([text.replace("\n", " ").replace("\r", " ")], skipinitialspace=True))


def _part(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match:
        raise argparse.ArgumentTypeError(f"expected I/N, such as 1/4, not {text!r}")
    return int(match[1]), int(match[2])


def _add_bulk_options(add: Callable[..., Any]) -> None:
    add("--table", metavar="FILE", help="or else: a table, with a row for each query")
    add("--out", metavar="FILE", help="with --table: the .csv, .tsv, .xlsx, .json or .jsonl to write")
    prepare.add_table_arguments(add, "image or question")


def _add_gallery_options(add: Callable[..., Any]) -> None:
    add(
        "--gallery",
        metavar="DATA_OR_DIR",
        help="to search: a data set or a folder of photos (default: the data of training)",
    )
    add("--split", help="search only this split of a data set (default: all)")
    _add_rerank_options(add)


def _add_rerank_options(add: Callable[..., Any]) -> None:
    add("--rerank", metavar="RUN", action="append", help="a matcher that reorders the best hits; several are summed")
    add("--rerank-top", metavar="K", type=int, help="how many of them (default: 50)")


def _add_job_options(add: Callable[..., Any]) -> None:
    add("--distributed", action="store_true", help="find the other hosts of a TPU pod or a Slurm job")
    add("--coordinator", metavar="HOST:PORT", help="or else: where process 0 listens")
    add("--num-processes", metavar="N", type=int, help="with --coordinator: the number of hosts")
    add("--process-id", metavar="I", type=int, help="with --coordinator: this host's number, from 0")
    add("--heartbeat-timeout", metavar="SECONDS", type=int, help="when a silent host counts as dead (default: 100)")
