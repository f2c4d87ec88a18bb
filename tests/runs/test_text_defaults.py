"""The splitter and `max_words` of a new run, and of one that was stored."""

import json

import pytest

import mutan_jax
from mutan_jax.errors import UserError
from tests import toy
from tests.data.tables import as_csv


@pytest.fixture(scope="module")
def long_captions(tmp_path_factory, source, backbone):
    """Their last words tell them apart, and are in Thai: a black or a white cat."""
    folder, endings = tmp_path_factory.mktemp("long"), ["แมวสีดำ", "แมวสีขาว"]
    rows = [[toy.photo(source, n, "train2014"), "wall " * 40 + endings[n % 2]] for n in range(24)]
    (folder / "table.csv").write_text(as_csv([["image", "caption"], *rows]))
    mutan_jax.prepare("table", folder / "table.csv", folder / "data")
    mutan_jax.extract(folder / "data", backbone=backbone, size=toy.SIZE, pooled=True)
    return folder / "data"


def test_max_words_follows_the_data_unless_it_is_set(long_captions, captioned):
    grown = toy.training("tiny_retrieval", long_captions)
    assert grown.config.text.max_words == 43
    assert {"แมว", "สี", "ดำ", "ขาว"} < set(grown.spec.vocabulary.words)
    assert toy.training("tiny_retrieval", long_captions, {"text.max_words": 30}).config.text.max_words == 30
    assert toy.training("tiny_retrieval", captioned).config.text.max_words == 30
    edited = mutan_jax.load_config("tiny_retrieval")
    edited.text.max_words = 7
    assert toy.training(edited, long_captions).config.text.max_words == 7


def test_a_run_of_format_3_keeps_its_limit_and_its_splitter_under_its_original_command(long_captions, tmp_path):
    mutan_jax.train("tiny_retrieval", long_captions, tmp_path, {"text.max_words": 30, "steps": 1})
    manifest = json.loads((tmp_path / "run.json").read_text())
    del manifest["splitter"], manifest["config"]["text"]["max_words_grows"]
    (tmp_path / "run.json").write_text(json.dumps(manifest | {"format": 3}))
    mutan_jax.train("tiny_retrieval", long_captions, tmp_path, {"steps": 2})
    run = mutan_jax.load(tmp_path)
    assert (run.config.text.max_words, run.vocabulary.words_of("หมา")) == (30, ["ห", "ม", "า"])
    with pytest.raises(UserError, match=r"text\.max_words was 30 and is now 43"):
        mutan_jax.train("tiny_retrieval", long_captions, tmp_path, {"text.max_words": 43, "steps": 2})
