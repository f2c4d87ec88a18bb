"""The towers against `transformers`: on small random weights, and in the slow tests on the published ones."""

import json
import shutil
import subprocess

import jax
import numpy as np
import pytest
from PIL import Image

from mutan_jax.errors import UserError
from mutan_jax.features.backbones import load_backbone
from mutan_jax.features.photos import load_photo
from mutan_jax.text.tower import PretrainedText
from tests import toy
from tests.peers import towers as peer

PHOTO = toy.TOWERS / "photo.png"
TRANSFORMERS = toy.ROOT / ".venv-transformers/bin/python"


def assert_same_image(name, expected, tolerance, photo=PHOTO):
    backbone, _ = load_backbone(name)
    pixels = np.asarray(load_photo(photo, backbone.framing), np.float32)[None] / 255
    features = jax.jit(backbone.features)(backbone.params, pixels)
    patches = features["grid"].reshape(-1, features["grid"].shape[-1])
    assert len(expected["states"]) - len(patches) in (0, 1)
    np.testing.assert_allclose(patches, expected["states"][-len(patches) :], atol=tolerance, rtol=tolerance)
    np.testing.assert_allclose(features["pooled"][0], expected["pooled"], atol=tolerance)


def assert_same_texts(name, expected, tolerance):
    tower = PretrainedText({"tower": name})
    tokens, apply = tower.tokens(peer.TEXTS), jax.jit(tower.module.apply, static_argnums=2)
    np.testing.assert_allclose(apply({"params": tower.params}, tokens, True), expected["texts"], atol=tolerance)
    for rows, embeddings in tower.embed(tokens):  # By length, and rounded to float16.
        np.testing.assert_allclose(embeddings, expected["texts"][rows], atol=tolerance, rtol=1e-3)
    if "words" in expected and not tower.module.unit_length:
        words = apply({"params": tower.params}, tokens[2:3, :3], False)
        np.testing.assert_allclose(words[0], expected["words"], atol=tolerance)


@pytest.mark.parametrize("family", ["siglip", "clip", "vit", "vit_classifier", "dinov2", "dinov2_swiglu"])
def test_a_photo_gives_the_grid_and_the_embedding_of_transformers(family):
    assert_same_image(str(toy.TOWERS / family), np.load(toy.TOWERS / f"{family}.npz"), 2e-5)


@pytest.mark.parametrize("family", ["siglip", "clip", "bert", "roberta", "mpnet"])
def test_texts_give_the_embeddings_of_transformers(family):
    assert_same_texts(str(toy.TOWERS / family), np.load(toy.TOWERS / f"{family}.npz"), 2e-5)


@pytest.mark.slow
@pytest.mark.skipif(not TRANSFORMERS.exists(), reason="`make test-full` installs transformers")
@pytest.mark.parametrize(
    "name",
    [
        "google/siglip-base-patch16-224",
        "google/siglip2-base-patch16-224",
        "facebook/dinov2-small",
        "google/vit-base-patch16-224",
        "google-bert/bert-base-uncased",
        "sentence-transformers/all-MiniLM-L6-v2",
        "sentence-transformers/all-mpnet-base-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    ],
)
def test_a_published_tower_matches_transformers(name, tmp_path):
    photo = tmp_path / "photo.png"
    Image.open(PHOTO).resize((500, 333), Image.Resampling.BICUBIC).save(photo)
    subprocess.run([TRANSFORMERS, peer.__file__, "outputs", name, photo, tmp_path / "outputs.npz"], check=True)
    expected = np.load(tmp_path / "outputs.npz")
    assert expected.keys() & {"pooled", "texts"}
    if "pooled" in expected:
        assert_same_image(name, expected, 1e-3, photo)
    if "texts" in expected:
        assert_same_texts(name, expected, 1e-3)


def test_an_aligned_region_is_the_mean_of_what_the_head_makes_of_each_patch_alone():
    backbone, _ = load_backbone(str(toy.TOWERS / "siglip"))
    features = jax.jit(backbone.features)(backbone.params, np.asarray(load_photo(PHOTO, backbone.framing))[None] / 255)
    alone = np.load(toy.TOWERS / "siglip.npz")["alone"]
    expected = (alone / np.linalg.norm(alone, axis=-1, keepdims=True)).reshape(2, 2, 2, 2, -1).mean(axis=(1, 3))
    np.testing.assert_allclose(features["aligned"][0], expected, atol=2e-5)


def test_a_typed_special_token_stays_text():
    tower = PretrainedText({"tower": str(toy.TOWERS / "bert")})
    (tokens,) = tower.tokens(["red </s> wall"]) - 1
    assert tokens.tolist().count(3) == 1  # The tokenizer's own, at the end.


def test_a_long_strip_is_framed_by_its_centre_without_growing():
    backbone, _ = load_backbone(str(toy.TOWERS / "dinov2"), size=2048)
    strip = Image.new("RGB", (200_000, 2), "red")
    strip.paste("blue", (99_990, 0, 100_010, 2))
    assert load_photo(strip, backbone.framing.scaled(64)).getcolors() == [(64 * 64, (0, 0, 255))]


def edited(tmp_path, family, file, change):
    folder = shutil.copytree(toy.TOWERS / family, tmp_path / family)
    content = json.loads((folder / file).read_text())
    (folder / file).write_text(json.dumps(content + change if isinstance(content, list) else content | change))
    return str(folder)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config.json", {"num_hidden_layers": 3}, r"lacks 'encoder\.layer\.2"),
        ("config.json", {"patch_size": 4}, "patches/kernel has the shape"),
        ("config.json", {"hidden_act": "mish"}, "hidden_act 'mish'"),
        ("config.json", {"model_type": "swin"}, "model_type .* 'swin'"),
        ("preprocessor_config.json", {"size": {"height": 32, "width": 48}}, "not square"),
    ],
)
def test_an_image_tower_that_we_would_misread_is_refused(tmp_path, file, change, message):
    with pytest.raises(UserError, match=message):
        load_backbone(edited(tmp_path, "vit", file, change))


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("modules.json", [{"type": "sentence_transformers.models.Dense"}], "it has Dense"),
        ("1_Pooling/config.json", {"pooling_mode_max_tokens": True}, "pooling_mode_max_tokens"),
        ("config.json", {"position_embedding_type": "relative_key"}, "absolute positions"),
        ("config.json", {"model_type": "gpt2"}, "model_type of a text tower .* 'gpt2'"),
    ],
)
def test_a_text_tower_that_we_would_misread_is_refused(tmp_path, file, change, message):
    with pytest.raises(UserError, match=message):
        PretrainedText({"tower": edited(tmp_path, "mpnet", file, change)}).tokens(["red"])
