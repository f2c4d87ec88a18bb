import re
import shlex
import shutil
from pathlib import Path

import pytest
from flax import traverse_util

from mutan_jax import load_config
from mutan_jax.config import presets
from mutan_jax.fusion.registry import BUILT_IN, FUSIONS
from tests import toy

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    "page", ["README.md", *(f"docs/{page}.md" for page in ("training", "retrieval", "fusions", "experiments"))]
)
def test_the_python_examples_run(page, run, matcher_run, source, tmp_path, monkeypatch):
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/mutan").symlink_to(run)
    (tmp_path / "runs/matcher").symlink_to(matcher_run)
    (tmp_path / "photos").symlink_to(source / "test2015")
    (tmp_path / "photo.jpg").symlink_to(next(source.rglob("*.jpg")))
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert examples
    for example in examples:
        exec(example, names := {"__name__": __name__})
        for function in {"get_config", "get_sweep"} & set(names):
            assert names[function]()
    FUSIONS.pop("diagonal", None)


@pytest.mark.parametrize("task", ["vqa", "retrieval"])
def test_four_commands_go_from_photos_and_a_spreadsheet_to_a_model(
    task, source, backbone, mutan, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(backbone, "microsoft/resnet-50")  # A folder comes before the hub.
    photos = sorted(shutil.copytree(source / "train2014", tmp_path / "photos").iterdir())
    shutil.copy(toy.photo(source, 102), "photos/kitchen.jpg")
    text = "What color is the wall?,{}" if task == "vqa" else "A {} wall"
    rows = [f"{photo.name},{text.format(toy.color_of(n))}" for n, photo in enumerate(photos)]
    Path("questions.csv").write_text("\n".join(["image,question,answer" if task == "vqa" else "image,caption", *rows]))
    first, other = (
        block.splitlines()
        for block in re.findall(r"```sh\n(.*?)```", (ROOT / "docs/own-data.md").read_text(), re.DOTALL)
    )
    commands = first if task == "vqa" else first[:2] + other
    assert len(commands) == 4
    for command in commands:
        sooner = ["--config.steps=100", "--config.batch_size=16"] * ("train" in command)
        best = mutan(*shlex.split(command)[1:], *sooner).out.partition("\n")[0]
    assert best.endswith("  red") if task == "vqa" else toy.color_of(int(best[-16:-4])) == "red"


def test_every_preset_and_key_is_documented():
    page = "".join((ROOT / f"docs/{name}.md").read_text() for name in ("training", "fusions"))
    keys = {path[-1] for name in presets() for path in traverse_util.flatten_dict(load_config(name).to_dict())}
    assert [name for name in [*presets(), *keys, *BUILT_IN] if not re.search(rf"[`.]{name}`", page)] == []
