"""The whole path, from annotations to answers, on easy-VQA."""

import importlib.util
from collections.abc import Iterator
from pathlib import Path

from mutan_jax.data.prepare import prepare
from mutan_jax.errors import UserError
from mutan_jax.experiment import train
from mutan_jax.features.extract import extract
from mutan_jax.files import PathLike
from mutan_jax.pictures import draw_attention
from mutan_jax.run import load


def demo(workdir: PathLike) -> Iterator[str]:
    """Prepares, extracts, trains and evaluates inside the run folder `workdir`, and yields the lines to show."""
    package = importlib.util.find_spec("easy_vqa")
    if package is None or package.origin is None:
        raise UserError("The demo's data is not installed. Run `pip install easy-vqa`.")
    workdir = Path(workdir)
    dataset = prepare("easy_vqa", Path(package.origin).parent, workdir / "data")
    extract(dataset.folder, backbone="timm/resnet18.a1_in1k", size=128)
    train("easy_vqa", dataset.folder, workdir)

    run = load(workdir)
    report = run.evaluate(split="test")
    yield f"Test accuracy: {report['accuracy']:.2f}% of {report['count']:,} questions"
    test = dataset.split("test")
    for example in test.take(list(range(0, len(test), len(test) // 5))[:5][::-1]).to_pylist():
        photo, question = dataset.photos / example["image"], example["question"]
        reply = run.ask(photo, question)
        yield f"{example['image']}: {question} {reply.answer} (expected {example['answer']})"
    assert reply.attention is not None
    draw_attention(photo, reply.attention, f"{question}  {reply.answer}", workdir / "attention.png")
    yield f"Attention for the last of these: {workdir / 'attention.png'}"
    yield f'Ask your own: mutan ask {workdir} {photo} "what color is the shape?"'
