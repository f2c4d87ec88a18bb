"""Results as text for a terminal."""

from collections.abc import Callable, Mapping
from typing import Any

from mutan_jax.data.notes import overlap_notes
from mutan_jax.data.origins import describe

Report = Mapping[str, Any]

_SPLIT_COLUMNS = {
    "count": ("examples", "{:,}"),
    "images": ("images", "{:,}"),
    "mean_words": ("mean words", "{:.1f}"),
    "most_words": ("most words", "{}"),
    "cut_short": ("cut short", "{:.1f}%"),
    "unknown_words": ("unknown words", "{:.1f}%"),
    "answer_coverage": ("answers covered", "{:.1f}%"),
}


def print_line(line: str) -> None:
    """Prints users' text, which must not reach the terminal as control codes."""
    print("".join(letter if letter.isprintable() else " " for letter in line).rstrip())


def print_scores(report: Report) -> None:
    print_with_unseen(report, _print_accuracy if "accuracy" in report else _print_recalls)


def print_with_unseen(report: Report, show: Callable[[Report], None]) -> None:
    show(report)
    print_notes(report)
    if report.get("unseen", {}).get("count"):
        print("On the unseen photos alone:")
        show(report["unseen"])


def print_notes(report: Report) -> None:
    for note in overlap_notes(report):
        print(note)


def _print_recalls(report: Report) -> None:
    _print_recall(f"All {report['images']:,} images and {report['captions']:,} captions", report)
    if folds := report.get("mean_over_folds_of_1000"):
        _print_recall(f"Mean over {folds['folds']} folds of 1,000 images", folds)


def _print_recall(title: str, report: Report) -> None:
    print(f"{title}\n{'':20}    R@1    R@5   R@10  median rank")
    for direction in ("sentence", "image"):
        r1, r5, r10, median = report[f"{direction}_retrieval"].values()
        print(f"  {direction + ' retrieval':18} {r1:6.1f} {r5:6.1f} {r10:6.1f} {median:12g}")


def _print_accuracy(report: Report) -> None:
    print(f"{report['accuracy']:6.2f}%  all {report['count']:,} questions")
    if single := report.get("one_answer"):
        print(f"{single['accuracy']:6.2f}%  the {single['count']:,} with one answer")
    for answer_type, accuracy in report.get("per_answer_type", {}).items():
        print_line(f"{accuracy:6.2f}%  {answer_type}")


def print_inspection(report: Report) -> None:
    if run := report.get("run"):
        saved = ", ".join(f"{name} at step {steps[-1]:,}" for name, steps in run["steps"].items()) or "none yet"
        print_line(f"Run       {run['folder']}: {run['task']}, made by `mutan {run['made_by']}`")
        print(
            f"Model     {run['parameters']:,} parameters, {run['words']:,} words"
            + f", {run['answers']:,} answers" * bool(run["answers"])
        )
        print(f"Weights   {saved}")
        print_line(f"Takes     {describe(run['features']['origin'])}; {_shape(run['features']['shape'])}")
    if not (data := report.get("data")):
        return
    print_line(f"Data set  {data['folder']}: {data['task']}, from {data['format']}, scored by {data['metric']}")
    print_line(f"Photos    {data['photos']}")
    if features := data["features"]:
        shapes = ", ".join(f"{kind} {_shape(shape)}" for kind, shape in features["shapes"].items())
        state = "" if features["complete"] else ", incomplete"
        print_line(f"Features  {describe(features['origin'])}; {shapes}; {features['images']:,} images{state}")
    else:
        print("Features  none yet: see `mutan extract` and `mutan import-features`")
    for pair, count in data["shared_images"].items():
        print(f"Shared    {count:,} images are in both {pair}")
    for reason, count in data["left_out"].items():
        print(f"Left out  {count:,} {reason}")
    _print_splits(data["splits"])


def _print_splits(splits: Report) -> None:
    shown = {key: each for key, each in _SPLIT_COLUMNS.items() if any(row[key] is not None for row in splits.values())}
    print(f"\n{'':8}", *(f"{title:>10}" for title, _ in shown.values()), sep="  ")
    for split, row in splits.items():
        cells = (
            ("-" if row[key] is None else form.format(row[key])).rjust(max(10, len(title)))
            for key, (title, form) in shown.items()
        )
        print(f"{split:8}", *cells, sep="  ")
    print()
    for split, row in splits.items():
        for sample in row["samples"]:
            text = sample.get("caption") or sample["question"] + f"  -> {sample['answer']}" * bool(sample["answer"])
            print_line(f"{split:8}  {sample['image']}  {text}")


def _shape(shape: list[int]) -> str:
    return " x ".join(map(str, shape))
