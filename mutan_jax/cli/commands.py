"""Each command calls the library and prints the result. The docstrings are the help texts."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

import mutan_jax
from mutan_jax.aliases import Settings
from mutan_jax.cli.prepare import with_columns
from mutan_jax.cli.printing import Result, inspection_lines, measurement_lines, plan_lines, scores_result

logger = logging.getLogger(__name__)


def demo(task: str = "vqa", workdir: str | None = None) -> None:
    """Train and try a small model, on easy-VQA or on generated scenes, in a few minutes."""
    from mutan_jax.cli import demo  # It imports TensorFlow.

    show, folder = {"vqa": (demo.vqa, "runs/demo"), "retrieval": (demo.retrieval, "runs/demo_retrieval")}[task]
    for line in show(workdir or folder):
        print(line)


def extract(**options: Any) -> None:
    """Compute the features of a data set's photos."""
    mutan_jax.extract(**options)


def import_features(data: str, files: list[str], **options: Any) -> None:
    """Store a data set's features from HDF5, NumPy or bottom-up TSV files."""
    mutan_jax.import_features(data, *files, **options)


def inspect(**options: Any) -> Result:
    """Describe a data set or a run: counts, lengths, coverage, features and sample rows."""
    report = mutan_jax.inspect(**options)
    return Result(report, inspection_lines(report))


def train(**options: Any) -> None:
    """Train a model. Repeat the command to continue a run."""
    mutan_jax.train(**options)


def plan(config: str, measure: bool = False, overrides: Settings | None = None, **options: Any) -> Result:
    """Estimate a training step on a slice before paying for it, or measure one on the devices at hand."""
    if bool(options) if measure else "chips" not in options:
        raise mutan_jax.UserError("Give either --chips, with any --data, or else --measure.")
    if measure:
        report = mutan_jax.measure(config, overrides)
        return Result(report, measurement_lines(report))
    report = mutan_jax.plan(config, overrides=overrides, **options)
    return Result(report, plan_lines(report))


def evaluate(runs: list[Any], step: int | None = None, rerank: Sequence[str] = (), **options: Any) -> Result:
    """Print a run's accuracy or recall on a split. Several runs are an ensemble."""
    from mutan_jax.workflows.load import evaluate_together, load_all, load_rerankers  # It imports JAX.

    loaded = load_all(runs, step)
    report = evaluate_together(loaded, rerank=load_rerankers(rerank), **options)
    return scores_result(report, loaded[0].spec.score_lines)


def predict(runs: list[str], **options: Any) -> None:
    """Write a run's answers to a split, in the official results format. Several runs are an ensemble."""
    results = mutan_jax.predict(*runs, **options)
    logger.info("Wrote %d answers to %s", len(results), options["out"])


def score(**options: Any) -> Result:
    """Print the accuracy of a results file."""
    from mutan_jax.tasks.vqa.scoring import accuracy_lines

    report = mutan_jax.score(**options)
    return scores_result(report, accuracy_lines)


def ask(
    run: str,
    image: str | None = None,
    question: str | None = None,
    attention: str | None = None,
    choices: list[str] | None = None,
    **bulk: Any,
) -> Result | None:
    """Answer a question about a photo, or every question of a table."""
    if _is_for_a_table(bulk, "IMAGE and QUESTION", image is not None and question is not None, image, attention):
        mutan_jax.ask_table(mutan_jax.load(run, "vqa"), choices=choices, **with_columns(bulk))
        return None
    loaded = mutan_jax.load(run, "vqa")
    if attention:
        loaded.require_output(attention, inputs=[image])
    reply = loaded.ask(image, question, top=len(choices) if choices else 5, choices=choices)
    if attention:
        if reply.attention is None:
            raise mutan_jax.UserError(f"The model of {run} has no attention to draw. Leave out --attention.")
        mutan_jax.draw_attention(loaded.seen(image), reply.attention, f"{question}  {reply.answer}", attention)
    _warn_of_unread(reply)
    value = {key: value for key, value in vars(reply).items() if key not in ("attention", "logits")}
    return Result(value, (f"{probability:6.1%}  {answer}" for answer, probability in reply.probabilities.items()))


def search(
    run: str, text: str | None = None, image: str | None = None, rerank: Sequence[str] = (), **options: Any
) -> Result | None:
    """Find the photos for a sentence, or the captions for a photo; or do so for every row of a table."""
    bulk = {key: options.pop(key) for key in options.keys() - {"gallery", "split", "top", "rerank_top"}}
    is_for_a_table = _is_for_a_table(bulk, "--text or --image", True, text, image)
    loaded, *rerankers = (mutan_jax.load(folder, "retrieval") for folder in (run, *rerank))
    if is_for_a_table:
        mutan_jax.search_table(loaded, rerank=rerankers, **options, **with_columns(bulk))
        return None
    results = loaded.search(text, image, rerank=rerankers, **options)
    _warn_of_unread(results)
    lines = (f"{hit.score:8.3f}  {hit.image}  {hit.caption or ''}" for hit in results.hits)
    return Result(dataclasses.asdict(results), lines)


def _is_for_a_table(bulk: Settings, single: str, is_whole: bool, *of_single: str | None) -> bool:
    if (not {"table", "out"} <= bulk.keys() or any(of_single)) if bulk else not is_whole:
        raise mutan_jax.UserError(f"Give either {single}, or else --table and --out.")
    return bool(bulk)


def serve(runs: list[str], **options: Any) -> None:
    """Try runs in a browser: ask about a photo, or search a gallery."""
    mutan_jax.serve(*runs, **options)


def report(runs: list[str], **options: Any) -> None:
    """Write one HTML file with the curves, configs, scores and examples of runs."""
    mutan_jax.report(*runs, **options)


def export(**options: Any) -> None:
    """Write a run as safetensors, and as a program that needs only JAX."""
    mutan_jax.export(**options)


def import_run(**options: Any) -> None:
    """Turn SigLIP's or CLIP's towers, or a checkpoint of the authors' PyTorch code, into a run."""
    mutan_jax.import_run(**options)


def _warn_of_unread(reply: Any) -> None:
    if reply.unknown_words:
        logger.warning("The model does not know these words: %s", " ".join(reply.unknown_words))
    if reply.dropped_words:
        logger.warning("The model reads only the start, and not: %s", " ".join(reply.dropped_words))
