"""The whole path, from annotations to a model in use. A demo works in its run folder, and yields lines to show."""

import importlib.resources
from collections.abc import Iterator
from pathlib import Path

from mutan_jax.cli import scenes
from mutan_jax.data.prepare import prepare
from mutan_jax.display.pictures import draw_attention
from mutan_jax.features.extract import extract
from mutan_jax.storage.paths import PathLike
from mutan_jax.workflows.load import load
from mutan_jax.workflows.train import train

_BACKBONE = "timm/resnet18.a1_in1k"


def vqa(workdir: PathLike) -> Iterator[str]:
    """Answers questions of easy-VQA."""
    workdir = Path(workdir)
    dataset = prepare("easy_vqa", str(importlib.resources.files("easy_vqa")), workdir / "data")
    extract(dataset.folder, backbone=_BACKBONE, size=128)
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
    yield f"Or in a browser: mutan serve {workdir}"


def retrieval(workdir: PathLike) -> Iterator[str]:
    """Searches generated scenes, whose file names say what they show."""
    workdir = Path(workdir)
    dataset = prepare("flickr", scenes.write_scenes(workdir / "scenes"), workdir / "data")
    extract(dataset.folder, backbone=_BACKBONE, size=scenes.SIZE, pooled=True)
    train("scenes", dataset.folder, workdir)

    run = load(workdir)
    report = run.evaluate(split="test")
    recalls = " / ".join(f"{report[way]['r1']:.1f}%" for way in ("sentence_retrieval", "image_retrieval"))
    yield f"Test R@1 for sentence / image retrieval: {recalls} among {report['images']} images"
    gallery = run.gallery(split="test")
    for text in ("three yellow triangles on black", "on a pink background there is one blue circle"):
        hits = gallery.search(text, top=3).hits
        yield f'Photos for "{text}":'
        yield from (f"{hit.score:8.3f}  {hit.image}" for hit in hits)
    yield f"Captions for {hits[0].image}:"
    yield from (f"{hit.score:8.3f}  {hit.caption}" for hit in gallery.search(image=hits[0].image, top=3).hits)
    yield f'Search for your own: mutan search {workdir} --text "two red squares on grey"'
