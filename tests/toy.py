"""Small made-up inputs in the layouts of the real ones."""

import contextlib
import json
import resource
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub.utils import filter_repo_objects
from PIL import Image, ImageColor

from mutan_jax.config import parse_config
from mutan_jax.data.dataset import Dataset
from mutan_jax.runs.training import Start
from mutan_jax.tasks import start_training

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
REFERENCE = Path(__file__).parent / "reference"
TOWERS = REFERENCE / "towers"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the real data in ../shared")

SIZE = 64
COLORS = {"red": (220, 20, 20), "green": (20, 200, 20), "blue": (20, 20, 220)}


def color_of(image_id):
    return list(COLORS)[image_id % 3]


def photo(source, image_id, subset="val2014"):
    return source / subset / f"COCO_{subset}_{image_id:012d}.jpg"


def write_vqa(folder, prefix="v2_"):
    """Plain-coloured photos with two questions each. One `val` question has a word and an answer of its own."""
    random = np.random.default_rng(0)
    for subset, image_ids in {"train2014": range(24), "val2014": range(100, 107), "test2015": range(200, 203)}.items():
        (folder / subset).mkdir(parents=True, exist_ok=True)
        rows = []
        for image_id in image_ids:
            pixels = COLORS[color_of(image_id)] + random.integers(-20, 20, (70, 90, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(photo(folder, image_id, subset))
            rows.append((image_id, "What color is the wall?", color_of(image_id), "other"))
            rows.append((image_id, "Is it red?", "yes" if color_of(image_id) == "red" else "no", "yes/no"))
        if subset == "val2014":
            rows.append((100, "What color is the zebra?", "striped", "other"))
        questions, annotations = [], []
        for index, (image_id, text, answer, kind) in enumerate(rows):
            ids = {"question_id": 1000 * image_id + index, "image_id": image_id}
            questions.append(ids | {"question": text})
            answers = [{"answer": answer}] * 9 + [{"answer": "unsure"}]
            types = {"answer_type": kind, "question_type": text.split()[0].lower()}
            annotations.append(ids | types | {"multiple_choice_answer": answer, "answers": answers})
        (folder / f"{prefix}OpenEnded_mscoco_{subset}_questions.json").write_text(json.dumps({"questions": questions}))
        if subset != "test2015":  # In another order, so that pairing by position would fail.
            content = json.dumps({"annotations": annotations[::-1]})
            (folder / f"{prefix}mscoco_{subset}_annotations.json").write_text(content)
    return folder


def resnet_layers(depths, bottleneck, width=4):
    """Yields (timm's convolution, timm's normalisation, Microsoft's unit, shape) for every layer."""
    yield "conv1", "bn1", "embedder.embedder", (width, 3, 7, 7)
    channels = width
    for stage, depth in enumerate(depths):
        inner = width << stage
        outer = 4 * inner if bottleneck else inner
        for index in range(depth):
            timm, microsoft = f"layer{stage + 1}.{index}", f"encoder.stages.{stage}.layers.{index}"
            shapes = [(inner, channels, 3, 3), (inner, inner, 3, 3)]
            if bottleneck:
                shapes = [(inner, channels, 1, 1), (inner, inner, 3, 3), (outer, inner, 1, 1)]
            for n, shape in enumerate(shapes):
                yield f"{timm}.conv{n + 1}", f"{timm}.bn{n + 1}", f"{microsoft}.layer.{n}", shape
            if channels != outer:
                yield f"{timm}.downsample.0", f"{timm}.downsample.1", f"{microsoft}.shortcut", (outer, channels, 1, 1)
            channels = outer


def resnet_tensors(layout, depths, bottleneck, seed=0):
    random, tensors = np.random.default_rng(seed), {}
    for conv, norm, unit, shape in resnet_layers(depths, bottleneck):
        if layout == "microsoft":
            conv, norm = f"resnet.{unit}.convolution", f"resnet.{unit}.normalization"
        tensors[f"{conv}.weight"] = random.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        tensors[f"{norm}.weight"], tensors[f"{norm}.running_var"] = random.uniform(0.5, 1, (2, shape[0]))
        tensors[f"{norm}.bias"], tensors[f"{norm}.running_mean"] = random.normal(0, 0.1, (2, shape[0]))
    return {name: tensor.astype(np.float32) for name, tensor in tensors.items()}


def write_resnet(folder, layout, depths, bottleneck, seed=0):
    folder.mkdir(exist_ok=True)
    safetensors.numpy.save_file(resnet_tensors(layout, depths, bottleneck, seed), folder / "model.safetensors")
    return folder


@contextlib.contextmanager
def disk_full_at(size):
    """Makes any write past `size` bytes of a file fail part-way, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def hub_of(repositories, cache):
    """Stands in for `snapshot_download`: only the files that match reach the folder of the commit."""

    def snapshot_download(name, revision, allow_patterns, **_):
        source, snapshot = repositories[name], cache / name / (revision or "0" * 40)
        files = [path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()]
        for file in filter_repo_objects(files, allow_patterns=allow_patterns):
            (snapshot / file).parent.mkdir(parents=True, exist_ok=True)
            (source / file).copy(snapshot / file)
        return str(snapshot)

    return snapshot_download


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


WALLS = ["red", "green", "blue", "yellow", "black", "white"]


def write_flickr(folder):
    """Plain-coloured photos, with one to three captions each. `val` and `test` show each colour once."""
    random, lines = np.random.default_rng(0), []
    (folder / "Flicker8k_Dataset").mkdir(parents=True)
    for split, copies in {"train": 4, "dev": 1, "test": 1}.items():
        names = [f"{split}_{copy}_{color}.jpg" for copy in range(copies) for color in WALLS]
        for index, (name, color) in enumerate(zip(names, WALLS * copies, strict=True)):
            pixels = np.clip(ImageColor.getrgb(color) + random.integers(-20, 20, (70, 90, 3)), 0, 255)
            Image.fromarray(pixels.astype(np.uint8)).save(folder / "Flicker8k_Dataset" / name)
            texts = [f"A {color} wall .", f"The wall is {color} , all over", f"{color} {split}word"]
            lines += [f"{name}#{n}\t{text}" for n, text in enumerate(texts[: 1 + (index + index // 6) % 3])]
        (folder / f"Flickr_8k.{split}Images.txt").write_text("\n".join(names) + "\n")
    (folder / "Flickr8k.token.txt").write_text("\n".join(lines) + "\n")
    return folder


def training(config, data, overrides=None, **start):
    """Returns what `mutan train` would hand to its loop."""
    folders = data if isinstance(data, list) else [data]
    return start_training(parse_config(config, overrides), list(map(Dataset, folders)), Start(**start))
