"""Each command calls the library and prints the result. The docstrings are the help texts."""

import json
import logging
from typing import Any

import mutan_jax

logger = logging.getLogger(__name__)


def demo(workdir: str = "runs/demo") -> None:
    """Train and try a small model on easy-VQA, in a few minutes."""
    from mutan_jax import demo  # It imports TensorFlow.

    for line in demo.demo(workdir):
        print(line)


def prepare(**options: Any) -> None:
    """Turn annotations, as downloaded, into a data set."""
    mutan_jax.prepare(**options)


def extract(**options: Any) -> None:
    """Compute the ResNet features of a data set's photos."""
    mutan_jax.extract(**options)


def train(**options: Any) -> None:
    """Train a model. Repeat the command to continue a run."""
    mutan_jax.train(**options)


def evaluate(run: str, as_json: bool = False, **options: Any) -> None:
    """Print a run's accuracy on a split."""
    _print_accuracy(mutan_jax.load(run).evaluate(**options), as_json)


def predict(run: str, **options: Any) -> None:
    """Write a run's answers to a split, in the official results format."""
    results = mutan_jax.load(run).predict(**options)
    logger.info("Wrote %d answers to %s", len(results), options["out"])


def score(as_json: bool = False, **options: Any) -> None:
    """Print the accuracy of a results file."""
    _print_accuracy(mutan_jax.score(**options), as_json)


def ask(run: str, image: str, question: str, attention: str | None = None, as_json: bool = False) -> None:
    """Answer a question about a photo."""
    reply = mutan_jax.load(run).ask(image, question)
    if attention:
        if reply.attention is None:
            raise mutan_jax.UserError(f"The model of {run} has no attention to draw. Leave out --attention.")
        mutan_jax.draw_attention(image, reply.attention, f"{question}  {reply.answer}", attention)
    if reply.unknown_words:
        logger.warning("The model does not know these words: %s", " ".join(reply.unknown_words))
    if as_json:
        print(json.dumps({key: value for key, value in vars(reply).items() if key != "attention"}))
    else:
        print("\n".join(f"{probability:6.1%}  {answer}" for answer, probability in reply.probabilities.items()))


def _print_accuracy(report: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(report))
        return
    print(f"{report['accuracy']:6.2f}%  all {report['count']:,} questions")
    if single := report.get("one_answer"):
        print(f"{single['accuracy']:6.2f}%  the {single['count']:,} with one answer")
    for answer_type, accuracy in report.get("per_answer_type", {}).items():
        print(f"{accuracy:6.2f}%  {answer_type}")
