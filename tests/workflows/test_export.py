import shutil

import huggingface_hub
import jax
import numpy as np
import pytest

import mutan_jax
from mutan_jax import UserError
from mutan_jax.config import parse_config
from mutan_jax.runs.record import RunRecord
from mutan_jax.tasks.retrieval.spec import RetrievalSpec
from mutan_jax.text.vocabulary import Vocabulary
from mutan_jax.workflows.export import PROGRAM
from tests import toy


@pytest.fixture(scope="module")
def exported(run, tmp_path_factory):
    mutan_jax.export(run, folder := tmp_path_factory.mktemp("exported"))
    return folder


def inputs_of(run, sentences, images):
    tokens = run.spec.reader.queries(sentences)
    return tokens, np.random.default_rng(0).normal(size=(images, *run.spec.shape)).astype(np.float32)


def test_the_program_gives_the_runs_logits_for_any_batch(run, exported):
    run, program = mutan_jax.load(run), jax.export.deserialize(bytearray((exported / PROGRAM).read_bytes()))
    tokens, features = inputs_of(run, ["Is it red?", "What color is the wall?", "zebra"], 3)
    expected = jax.jit(run.model.apply)(run.variables, tokens, features).logits
    for size in (1, 3):
        np.testing.assert_allclose(program.call(tokens[:size], features[:size]), expected[:size], atol=1e-4)


@pytest.mark.parametrize(
    ("preset", "changes"),
    [
        ("tiny_retrieval", {"dtype": "bfloat16", "model.encoder.kind": "gru", "model.encoder.size": 8}),
        ("mcnn_phl", {"text.max_words": 12}),
    ],
)
def test_a_matchers_program_scores_all_pairs(preset, changes, tmp_path):
    spec = RetrievalSpec(parse_config(preset, changes), Vocabulary(["UNK", "a", "b"]), (7,), {})
    RunRecord(spec, None, {}).write_with(jax.jit(spec.init)(jax.random.key(0)), 1, tmp_path / "run")
    mutan_jax.export(tmp_path / "run", tmp_path / "out")
    run, program = (
        mutan_jax.load(tmp_path / "run"),
        jax.export.deserialize(bytearray((tmp_path / "out" / PROGRAM).read_bytes())),
    )
    inputs = inputs_of(run, ["a b", "b a c " * 4], 3)
    np.testing.assert_allclose(
        program.call(*inputs),
        jax.jit(run.model.apply)(run.variables, *inputs),
        atol=0.1 if "dtype" in changes else 1e-4,
    )


def test_an_export_loads_from_a_folder_or_the_hub_and_answers_as_the_run(
    run, exported, source, data, monkeypatch, tmp_path
):
    monkeypatch.setattr(huggingface_hub, "snapshot_download", toy.hub_of({"team/model": exported}, tmp_path))
    first, *others = (mutan_jax.load(place) for place in (run, exported, "hf://team/model"))
    for other in others:
        assert other.step == first.step
        jax.tree.map(np.testing.assert_array_equal, other.variables, first.variables)
    assert others[1].ask(toy.photo(source, 101), "What color is the wall?").answer == "blue"
    assert str(data) not in (exported / "run.json").read_text()
    assert "| Validation: accuracy | 93.33 |" in (exported / "README.md").read_text()


def test_a_mistyped_folder_is_not_looked_for_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", None)
    with pytest.raises(UserError, match=r"runs/typo is not a run.*hf://owner/name"):
        mutan_jax.load("runs/typo")


def test_an_export_replaces_nothing_and_a_damaged_one_is_named(run, exported, tmp_path, mutan):
    assert "holds other files" in mutan("export", run, "--out", exported, status=2).err
    weights = shutil.copytree(exported, tmp_path / "copy") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-5])
    with pytest.raises(UserError, match=r"model\.safetensors is damaged or cut short"):
        mutan_jax.load(tmp_path / "copy")


def test_a_failed_export_leaves_nothing_in_the_way_of_the_next(run, tmp_path, monkeypatch):
    def full_disk(*_):
        raise UserError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(UserError, match="No space"):
        patch.setattr("mutan_jax.workflows.export.write_safetensors", full_disk)
        mutan_jax.export(run, tmp_path)
    assert not toy.contents(tmp_path)


def test_a_dropped_download_is_worth_repeating(monkeypatch, mutan):
    def dropped(*_, **__):
        raise huggingface_hub.utils.httpx.RemoteProtocolError("peer closed connection")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", dropped)
    assert "The download of a/b broke off" in mutan("evaluate", "hf://a/b", status=69).err
