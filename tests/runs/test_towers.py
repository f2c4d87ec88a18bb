"""Runs on published towers, from `extract` to an export."""

import json
import shutil

import huggingface_hub
import jax
import numpy as np
import pytest
import safetensors.numpy
import scipy

import mutan_jax
from mutan_jax.data.dataset import Dataset
from mutan_jax.errors import UserError
from mutan_jax.text.tower import PretrainedText
from mutan_jax.training.curves import LINES
from tests import toy
from tests.peers.towers import TEXTS

SIGLIP, PHOTO = str(toy.TOWERS / "siglip"), toy.TOWERS / "photo.png"
LOGITS = np.load(toy.TOWERS / "siglip.npz")["logits"]


def on_towers(name=SIGLIP, **encoder):
    return {"features.name": "towers", "model.encoder": {"kind": "pretrained", "name": str(name), **encoder}}


def with_towers(tmp_path_factory, data):
    folder = shutil.copytree(data, tmp_path_factory.mktemp("towers") / "data")
    mutan_jax.extract(folder, backbone=SIGLIP, name="towers")
    return folder


@pytest.fixture(scope="module")
def captions(tmp_path_factory, captioned):
    return with_towers(tmp_path_factory, captioned)


@pytest.fixture(scope="module")
def questions(tmp_path_factory, data):
    return with_towers(tmp_path_factory, data)


@pytest.fixture(scope="module")
def zero_shot(tmp_path_factory):
    folder = tmp_path_factory.mktemp("zero_shot")
    mutan_jax.import_run(SIGLIP, folder)
    return folder


@pytest.fixture(scope="module")
def asking(tmp_path_factory, questions):
    """Its tower is a copy, for a test to change."""
    tower = shutil.copytree(SIGLIP, tmp_path_factory.mktemp("tower") / "siglip")
    mutan_jax.train("tiny_vqa", questions, tower.with_name("run"), on_towers(tower))
    return tower.with_name("run")


def losses(run):
    return [line["loss"] for line in map(json.loads, (run / LINES).read_text().splitlines()) if "loss" in line]


def test_named_features_stand_beside_the_others(captions, captioned, mutan):
    assert toy.contents(captions / "features") == toy.contents(captioned / "features")
    assert "towers: backbone=" in mutan("inspect", captions).out
    wrong = "train", "--config", "tiny_retrieval", "--data", captions, "--workdir", captions.with_name("run")
    assert "features.name to one of: '', 'towers'" in mutan(*wrong, "--config.features.name=tower", status=2).err
    assert "lower-case letters" in mutan("extract", captions, "--backbone", SIGLIP, "--name", "../x", status=2).err
    assert "--relu is for a ResNet" in mutan("extract", captions, "--backbone", SIGLIP, "--relu=after", status=2).err


@pytest.mark.parametrize("family", ["siglip", "clip"])
def test_a_zero_shot_run_from_the_hub_gives_the_logits_of_transformers(family, tmp_path, monkeypatch, mutan):
    monkeypatch.setattr(huggingface_hub, "snapshot_download", toy.hub_of({"a/b": toy.TOWERS / family}, tmp_path))
    mutan("import-run", "hf://a/b", "--out", tmp_path / "run")
    run = mutan_jax.load(tmp_path / "run")
    scores = run.embed_texts(TEXTS) @ run.embed_images([PHOTO]).T
    np.testing.assert_allclose(scores, np.load(toy.TOWERS / f"{family}.npz")["logits"], atol=2e-3)


def test_a_zero_shot_run_finds_its_features_by_any_name_and_searches_a_folder_alike(zero_shot, captions, flickr, mutan):
    run = mutan_jax.load(zero_shot)
    val = Dataset(captions).split("val")
    photos = [flickr / "Flicker8k_Dataset" / name.rpartition("/")[2] for name in val["image"].unique().to_pylist()]
    expected = run.embed_texts(val["caption"].to_pylist()) @ run.embed_images(photos).T
    np.testing.assert_allclose(run.scores(captions), expected, atol=2e-3)
    assert json.loads(mutan("evaluate", zero_shot, "--data", captions, "--json").out)["images"] == len(photos)
    stored, fresh = (run.search("A red wall", gallery=each, top=100).hits for each in (captions, photos[0].parent))
    assert {hit.image: hit.score for hit in fresh} == pytest.approx({hit.image: hit.score for hit in stored}, abs=2e-3)


def test_only_a_pair_of_towers_is_a_zero_shot_run(tmp_path, mutan):
    assert "not trained to match" in mutan("import-run", toy.TOWERS / "bert", "--out", tmp_path, status=2).err
    assert "hf://owner/name" in mutan("import-run", "google/siglip", "--out", tmp_path, status=2).err


@pytest.mark.parametrize("fusion", [{}, {"core_activation": "tanh"}], ids=["factored", "not"])
def test_a_residual_matcher_starts_at_the_towers_and_learns(fusion, zero_shot, captions, tmp_path):
    changes = on_towers() | {"model.matcher.kind": "residual", "model.fusion": fusion | {"dropout": 0}}
    training = toy.training("tiny_retrieval", captions, changes)
    tokens, features = training.spec.reader.read(TEXTS), mutan_jax.load(zero_shot).features(PHOTO)
    first = jax.jit(training.spec.model.apply)(training.init(jax.random.key(0)), tokens, features)
    np.testing.assert_allclose(first, LOGITS, atol=2e-3)
    mutan_jax.train("tiny_retrieval", captions, tmp_path, changes, init_from=zero_shot)
    assert losses(tmp_path)[-1] < 0.8 * losses(tmp_path)[0]


def test_the_towers_share_holds_in_training_and_the_fusions_outside_it(zero_shot, captions):
    training = toy.training(
        "tiny_retrieval", captions, on_towers() | {"model.matcher.kind": "residual", "model.fusion.dropout": 0}
    )
    variables, whole = training.init(jax.random.key(0)), training.spec.model
    variables["params"]["gate"] = np.float32(0.1)
    inputs = variables, training.spec.reader.read(TEXTS), mutan_jax.load(zero_shot).features(PHOTO)
    residual = jax.jit(whole.apply)(*inputs) - LOGITS
    shared = jax.jit(whole.clone(towers_share=0.25, fusion_share=0.5).apply)
    assert np.abs(residual).max() > 0.05
    np.testing.assert_allclose(shared(*inputs), LOGITS + residual / 2, atol=2e-3)
    np.testing.assert_allclose(shared(*inputs, rngs={"dropout": jax.random.key(0)}), LOGITS / 4 + residual, atol=2e-3)


def test_a_bank_takes_each_sides_hubness_off_the_score_but_not_in_training(zero_shot, captions):
    changes = on_towers() | {"model.matcher": {"kind": "residual", "bank_captions": 999, "bank_images": 999}}
    training = toy.training("tiny_retrieval", captions, changes)
    model, variables, train = training.spec.model, training.init(jax.random.key(0)), training.inputs
    tokens, features = training.spec.reader.read(TEXTS), mutan_jax.load(zero_shot).features(PHOTO)

    def hubness(embeddings, bank):
        cosines = 1 - scipy.spatial.distance.cdist(embeddings, bank, "cosine")
        return scipy.special.logsumexp(100 * cosines, axis=1) / 100

    photos = train.store.gather(np.unique(train.feature_rows))
    both = hubness(tokens, photos)[:, None] + hubness(features, train.tokens)
    expected = LOGITS - 0.55 * variables["constants"]["cosine"]["scale"] * both
    np.testing.assert_allclose(jax.jit(model.apply)(variables, tokens, features), expected, atol=5e-3)
    in_training = jax.jit(model.apply)(variables, tokens, features, rngs={"dropout": jax.random.key(0)})
    np.testing.assert_allclose(in_training, LOGITS, atol=2e-3)


def test_the_cosine_of_towers_that_never_met_is_refused(captions, tmp_path):
    changes = on_towers(toy.TOWERS / "bert") | {"model.matcher.kind": "residual"}  # Both have 8 channels.
    with pytest.raises(UserError, match="features of its own text tower's checkpoint"):
        mutan_jax.train("tiny_retrieval", captions, tmp_path, changes)


def test_a_frozen_tower_encodes_each_distinct_text_once(questions, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    embed, encoded = PretrainedText.embed, []
    monkeypatch.setattr(PretrainedText, "embed", lambda self, ids: encoded.append(len(ids)) or embed(self, ids))
    for _ in range(2):
        training = toy.training("tiny_vqa", questions, on_towers())
    assert encoded == [2, 1]  # Two questions in train, and one more in val.
    assert "published" not in training.template()["constants"]["encoder"]


def test_ask_repeats_the_towers_and_refuses_other_weights_or_settings(asking, source, questions, mutan, tmp_path):
    run, photo = mutan_jax.load(asking), toy.photo(source, 101)
    val = Dataset(questions).split("val")
    inputs = run.spec.inputs(val, run.store(Dataset(questions)))
    row = val["image"].to_pylist().index(f"val2014/{photo.name}")
    expected = jax.jit(run.spec.apply)(run.variables, inputs.take(np.array([row]))).logits[0]
    np.testing.assert_allclose(run.ask(photo, val["question"][row].as_py()).logits, expected, atol=1e-2)
    assert run.evaluate()["accuracy"] > 80

    tower = asking.with_name("siglip")
    tensors, settings = safetensors.numpy.load_file(tower / "model.safetensors"), tower / "tokenizer_config.json"
    try:
        safetensors.numpy.save_file({name: -x for name, x in tensors.items()}, tower / "model.safetensors")
        assert "has changed: its weights" in mutan("ask", asking, photo, "Is it red?", status=2).err
        settings.write_text(settings.read_text().replace("<pad>", "</s>"))
        assert "has changed: its settings" in mutan("ask", asking, photo, "Is it red?", status=2).err
    finally:
        shutil.copytree(SIGLIP, tower, dirs_exist_ok=True)


def test_an_export_holds_its_towers_and_its_program_starts_from_tokens(asking, source, tmp_path):
    mutan_jax.export(asking, tmp_path / "export")
    moved = (tmp_path / "export").rename(tmp_path / "moved")
    for path in (asking.parent, toy.TOWERS):
        assert not any(str(path).encode() in content for content in toy.contents(moved).values())
    run, photo = mutan_jax.load(moved), toy.photo(source, 101)
    assert run.spec.tower.origin["tower"] == str(moved / "tower")
    expected = mutan_jax.load(asking).ask(photo, "Is it red?").logits
    np.testing.assert_allclose(run.ask(photo, "Is it red?").logits, expected, atol=1e-5)
    program = jax.export.deserialize(bytearray((moved / "model.jax").read_bytes()))
    tokens = np.array([[7, 8, 16, 3, 4] + [0] * 7], np.int32)  # is, it, red, <unk> and </s>, each plus 1.
    np.testing.assert_allclose(program.call(tokens, run.features(photo).astype(np.float32))[0], expected, atol=1e-2)


def test_only_the_last_layers_learn_from_where_a_frozen_run_stood(asking, questions, tmp_path):
    changes = on_towers(asking.with_name("siglip"), train_layers=1) | {"steps": 3, "optimizer.learning_rate": 1e-6}
    mutan_jax.train("tiny_vqa", questions, tmp_path, changes, init_from=asking)
    frozen, tuned = mutan_jax.load(asking), mutan_jax.load(tmp_path)
    encoder = {name: tree["encoder"] for name, tree in tuned.variables.items()}
    jax.tree.map(np.testing.assert_array_equal, encoder["constants"]["published"], tuned.spec.tower.params)
    assert encoder["params"]["offsets"].keys() == {"block1", "output_norm", "projection"}
    assert np.abs(encoder["params"]["offsets"]["block1"]["mlp"]["hidden"]["kernel"]).min() > 0
    np.testing.assert_allclose(*(run.ask(PHOTO, "Is it red?").logits for run in (frozen, tuned)), atol=0.05)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (on_towers(train_layers=3), "has 2 layers"),
        (on_towers() | {"text.max_words": 5}, "its own tokenizer"),
        (on_towers(rate=0.5), "train_layers is 0"),
        ({"model.encoder.name": SIGLIP}, "model.encoder.name"),
    ],
)
def test_a_setting_that_cannot_take_effect_is_refused(changes, message, questions):
    with pytest.raises(UserError, match=message):
        toy.training("tiny_vqa", questions, changes)


@pytest.fixture(scope="module")
def open_ended(tmp_path_factory, questions):
    folder = tmp_path_factory.mktemp("open_ended")
    small = {"batch_size": 32, "steps": 100, "model.fusion": {"q_size": 32, "core_size": 32, "dropout": 0.25}}
    mutan_jax.train("siglip_vqa", questions, folder, small | on_towers())
    return folder


def test_embedded_answers_are_learnt_and_new_choices_are_scored_by_their_text(open_ended, source, mutan):
    run, photo = mutan_jax.load(open_ended), toy.photo(source, 101)
    assert run.evaluate()["accuracy"] > 80
    own = dict(zip(run.vocabulary.answers, run.ask(photo, "What color is the wall?").logits, strict=True))
    assert "white" not in own
    reply = run.ask(photo, "What color is the wall?", choices=["white", "Blue", "red", "red_wall", "red wall"])
    np.testing.assert_allclose(reply.logits[1:3], [own["blue"], own["red"]], atol=0.02)
    assert reply.logits[3] == reply.logits[4] != reply.logits[2]
    printed = mutan("ask", open_ended, photo, "Is it red?", "--choices", 'white, "yes, red",no', "--json").out
    probabilities = json.loads(printed)["probabilities"]
    assert probabilities.keys() == {"white", "yes, red", "no"}
    assert sum(probabilities.values()) == pytest.approx(1)


def test_a_model_of_fixed_answers_picks_among_those_it_knows(run, source, mutan):
    loaded, photo = mutan_jax.load(run), toy.photo(source, 101)
    own = dict(zip(loaded.vocabulary.answers, loaded.ask(photo, "What color is the wall?").logits, strict=True))
    reply = loaded.ask(photo, "What color is the wall?", choices=["Red", "green"])
    assert reply.logits.tolist() == [own["red"], own["green"]]
    assert "never given the answer 'mauve'" in mutan("ask", run, photo, "Color?", "--choices=red,mauve", status=2).err
    assert "2 to 10,000" in mutan("ask", run, photo, "Color?", "--choices=red,red,", status=2).err


def test_a_prior_on_features_that_texts_cannot_be_held_against_is_refused(questions):
    with pytest.raises(UserError, match=r"features\.aligned=true"):
        toy.training("daquar_siglip", questions, on_towers() | {"features.aligned": False})


def test_a_plan_counts_a_tower_only_where_it_runs_in_the_step():
    def arithmetic(preset, **changes):
        encoder = {"kind": "pretrained", "name": SIGLIP} | changes
        return mutan_jax.plan(preset, "l4-1", overrides={"model.encoder": encoder, "features_gb": 0})["arithmetic_ms"]

    assert 0 < arithmetic("daquar_siglip") < arithmetic("daquar_siglip", train_layers=1)


def test_the_words_past_a_towers_limit_are_named(asking):
    assert mutan_jax.load(asking).ask(PHOTO, "red " * 10 + "wall, all over").dropped_words == ["wall,", "all", "over"]


def test_attention_is_drawn_over_what_the_tower_saw(asking):
    photo = toy.Image.new("RGB", (300, 100), "red")
    photo.paste("blue", (0, 0, 50, 100))  # Outside the centre square, which SigLIP does not crop to.
    assert mutan_jax.load(asking).seen(photo).getpixel((5, 200)) == (0, 0, 255)
