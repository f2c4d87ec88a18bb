"""Results as text for a terminal."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from mutan_jax.aliases import Report
from mutan_jax.features.origins import describe
from mutan_jax.runs.notes import overlap_notes

_SPLIT_COLUMNS = {
    "count": ("examples", "{:,}"),
    "images": ("images", "{:,}"),
    "mean_words": ("mean words", "{:.1f}"),
    "most_words": ("most words", "{}"),
    "cut_short": ("cut short", "{:.1f}%"),
    "unknown_words": ("unknown words", "{:.1f}%"),
    "answer_coverage": ("answers covered", "{:.1f}%"),
}


class Result(NamedTuple):
    """What a command gives: a value for `--json`, and the same in words."""

    value: Any
    lines: Iterable[str]

    def print(self, as_json: bool) -> None:
        for line in [json.dumps(self.value)] if as_json else self.lines:
            print_line(line)


def print_line(line: str) -> None:
    """Prints users' text, which must not reach the terminal as control codes."""
    print("".join(letter if letter.isprintable() else " " for letter in line).rstrip())


def scores_result(report: Report, lines: Callable[[Report], Iterable[str]]) -> Result:
    """Gives the `lines` of a report, and then those of its unseen photos."""
    shown = [*lines(report), *overlap_notes(report)]
    if report.get("unseen", {}).get("count"):
        shown += ["On the unseen photos alone:", *lines(report["unseen"])]
    return Result(report, shown)


def plan_lines(report: Report) -> Iterator[str]:
    resident = f"{report['resident']:.0%} of training's" + ", and validation's" * report["validation_resident"]
    yield f"An estimate for one chip in {report['dtype']}, from peak rates. Nothing was run."
    yield f"Memory          {report['memory_gb']:8.1f} GB"
    yield f"Resident        {resident}"
    yield f"Rows            {report['rows']:8,}, of which {report['padded_rows']:,.0f} are padding"
    for name in ("arithmetic", "network", "input", "step"):
        yield f"{name.capitalize():15} {report[f'{name}_ms']:8.1f} ms"
    yield f"Memory traffic  {report['memory_traffic_ms']:8.1f} ms, beside the arithmetic"
    yield f"Limit           {report['limit']}"


def measurement_lines(report: Report) -> Iterator[str]:
    yield f"Measured on {report['devices']} x {report['device']} in {report['dtype']}, over {report['steps']} steps."
    yield f"Step            {report['step_ms']:,.1f} ms, of which {report['input_wait']:.1%} waited for input"
    yield f"Fed             {report['fed_bytes']:,.0f} bytes a step"
    yield f"Losses          within {report['loss_difference']:.1e} of one device's"


def inspection_lines(report: Report) -> Iterator[str]:
    if "run" in report:
        yield from _run_lines(report["run"])
    if "data" in report:
        yield from _data_lines(report["data"])
        yield from _split_lines(report["data"]["splits"])


def _run_lines(run: Report) -> Iterator[str]:
    saved = ", ".join(f"{name} at step {steps[-1]:,}" for name, steps in run["steps"].items())
    answers = f", {run['answers']:,} answers" if run["answers"] else ""
    yield f"Run       {run['folder']}: {run['task']}, made by `{run['command']}`"
    words = describe(run["tower"]) if run["tower"] else f"{run['words']:,} words"
    yield f"Model     {run['parameters']:,} parameters, {words}{answers}"
    yield f"Weights   {saved or 'none yet'}"
    yield f"Takes     {describe(run['features']['origin'])}; {_shape(run['features']['shape'])}"


def _data_lines(data: Report) -> Iterator[str]:
    yield f"Data set  {data['folder']}: {data['task']}, from {data['format']}, scored by {data['metric']}"
    yield f"Photos    {data['photos']}"
    stores = ({"": data["features"]} if data["features"] else {}) | data["named_features"]
    for name, features in stores.items():
        shapes = ", ".join(f"{kind} {_shape(shape)}" for kind, shape in features["shapes"].items())
        state = "" if features["complete"] else ", incomplete"
        label = f"{name}: " * bool(name)
        yield f"Features  {label}{describe(features['origin'])}; {shapes}; {features['images']:,} images{state}"
    if not stores:
        yield "Features  none yet: see `mutan extract` and `mutan import-features`"
    for pair, count in data["shared_images"].items():
        yield f"Shared    {count:,} images are in both {pair}"
    for reason, count in data["left_out"].items():
        yield f"Left out  {count:,} {reason}"


def _split_lines(splits: Report) -> Iterator[str]:
    shown = {key: each for key, each in _SPLIT_COLUMNS.items() if any(row[key] is not None for row in splits.values())}
    yield ""
    yield "  ".join([" " * 8, *(f"{title:>10}" for title, _ in shown.values())])
    for split, row in splits.items():
        cells = (
            ("-" if row[key] is None else form.format(row[key])).rjust(max(10, len(title)))
            for key, (title, form) in shown.items()
        )
        yield "  ".join([f"{split:8}", *cells])
    yield ""
    for split, row in splits.items():
        for sample in row["samples"]:
            text = sample.get("caption") or sample["question"] + f"  -> {sample['answer']}" * bool(sample["answer"])
            yield f"{split:8}  {sample['image']}  {text}"


def _shape(shape: list[int]) -> str:
    return " x ".join(map(str, shape))
