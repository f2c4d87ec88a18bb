import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import mutan_jax
from mutan_jax import load_config
from mutan_jax.cli import main
from mutan_jax.cli.arguments import parse
from mutan_jax.config import parse_config, presets
from mutan_jax.fusion.registry import BUILT_IN, FUSIONS
from mutan_jax.models import ENCODERS
from mutan_jax.tasks.retrieval.config import MatcherSection
from mutan_jax.training.config import EncoderSection, FusionSection
from mutan_jax.training.optimizers import OPTIMIZERS
from tests import toy
from tests.toy import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def commands_of(page):
    """Returns the arguments of each whole command: one with no shell variable, brackets or dots in it."""
    lines = re.findall(r"^ *mutan ([a-z].*)", page.read_text().replace("\\\n", " "), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines if not re.search(r"[$[{]|\.\.\.", line)]


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(f"docs/{page}.md" for page in ("training", "retrieval", "fusions", "experiments", "sharing", "research")),
    ],
)
def test_the_python_examples_run(page, run, matcher_run, source, data, tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/daquar").symlink_to(data)
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/mutan").symlink_to(run)
    (tmp_path / "runs/matcher").symlink_to(matcher_run)
    (tmp_path / "photos").symlink_to(source / "test2015")
    (tmp_path / "photo.jpg").symlink_to(next(source.rglob("*.jpg")))
    monkeypatch.chdir(tmp_path)
    if "sharing" in page:
        mutan_jax.export(run, "exports/mutan")
        np.save("features.npy", np.ones((2, 2, 32)))
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert examples
    for example in examples:
        exec(example, names := {"__name__": __name__})
        for function in {"get_config", "get_sweep"} & set(names):
            assert names[function]()
    for table, name in (FUSIONS, "diagonal"), (ENCODERS, "max"), (OPTIMIZERS, "lion"):
        table.pop(name, None)


@pytest.mark.parametrize("task", ["vqa", "retrieval"])
def test_four_commands_go_from_photos_and_a_spreadsheet_to_a_model(task, source, mutan, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(toy.TOWERS / "siglip", "google/siglip-base-patch16-224")  # A folder comes before the hub.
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


def test_every_command_in_the_docs_parses_and_names_keys_that_exist():
    commands = [arguments for page in PAGES for arguments in commands_of(page)]
    assert len(commands) > 40
    for _, options, _ in map(parse, commands):
        if options.get("config") in presets():
            assert load_config(options["config"], options.get("overrides"))


@pytest.mark.slow
def test_the_commands_of_the_readme_and_the_guides_run(source, flickr, backbone, tmp_path, monkeypatch):
    """They run as written, but on toy downloads and for two steps."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gradio.Blocks.block_thread", lambda page: None)
    stand_ins = {
        "downloads/vqa": source,
        "downloads/flickr8k": flickr,
        "photos": source / "test2015",
        "DATA": "data/vqa",
    }
    stand_ins["google/siglip-base-patch16-224"] = toy.TOWERS / "siglip"
    for name, folder in (stand_ins | {f"microsoft/resnet-{n}": backbone for n in (50, 152)}).items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).symlink_to(folder)
    shutil.copy(toy.photo(source, 101), "photo.jpg")
    Path("new.csv").write_text(f"image,question\n{next(Path('photos').iterdir()).name},Is the wall red?")
    for page in ("README.md", "docs/retrieval.md", "docs/sharing.md", "docs/experiments.md"):
        for arguments in commands_of(ROOT / page):
            vectors = ["--config.text.vectors=random"] * ("flickr8k_siglip" not in arguments)
            sooner = ["--config.steps=2", "--config.batch_size=4", *vectors] * (arguments[0] == "train")
            assert main([word.replace("a dog jumps into a lake", "a red wall") for word in arguments] + sooner) == 0
    assert all(Path(name).is_file() for name in ("results.json", "attention.png", "report.html", "runs/tuned/run.json"))


def test_every_link_leads_to_a_page_and_a_heading():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            content = (page.parent / name if name else page).read_text(errors="ignore")
            headings = [
                re.sub(r"[^\w -]", "", line).lower().replace(" ", "-") for line in re.findall("^#+ (.*)", content, re.M)
            ]
            assert anchor in ["", *headings], (page.name, name)


def table_rows(page):
    return [line for line in (ROOT / f"docs/{page}.md").read_text().splitlines() if line.startswith("|")]


def test_every_preset_and_key_is_documented():
    """A key must head a row of a table by its whole name, where `.steps` after `profile.start` is `profile.steps`."""
    documented = set()
    for row in table_rows("training"):
        names = re.findall(r"`([\w.]+)`", row.split("|")[1])
        documented |= {names[0].rpartition(".")[0] + name if name[0] == "." else name for name in names}
    modules = ("model.encoder.", "model.attention.", "model.fusion.", "model.matcher.")
    keys = {key for name in presets() for key in parse_config(name).dotted() if not key.startswith(modules)}
    assert (keys | presets().keys()) - documented == {"task"}


@pytest.mark.parametrize(
    ("section", "page"), [(EncoderSection, "training"), (MatcherSection, "training"), (FusionSection, "fusions")]
)
def test_every_key_of_a_module_is_in_the_row_of_its_kind(section, page):
    of_all_fusions = {"dropout", "activation", "core_activation", "normalize"} if page == "fusions" else set()
    rows = table_rows(page)
    for kind in section.KINDS.keys() - (FUSIONS.keys() - BUILT_IN):
        place = next(place for place, row in enumerate(rows) if f"`{kind}`" in "".join(row.split("|")[1:3]))
        row = rows[place] + rows[place - 1] * ("The same, and" in rows[place])
        keys = section(kind=kind).items().keys() - {"kind"} - of_all_fusions
        assert {key for key in keys if f"`{key}`" not in row} == set(), kind
