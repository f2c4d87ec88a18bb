import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mutan_jax
from mutan_jax import UserError
from mutan_jax.storage.cache import cached_encodings
from mutan_jax.tasks.retrieval.spec import RetrievalSpec
from tests import toy


@pytest.fixture(scope="module")
def loaded(matcher_run):
    return mutan_jax.load(matcher_run)


@pytest.fixture
def album(tmp_path):
    folder = tmp_path / "my photos"
    (folder / "trip/.thumbnails").mkdir(parents=True)
    for name, color in {
        "a.JPG": "red",
        "trip/b c.png": "blue",
        "d.webp": "yellow",
        "trip/.thumbnails/e.png": "blue",
    }.items():
        Image.new("RGB", (120, 80), color).save(folder / name)
    (folder / "notes.txt").write_text("no photo")
    return folder


@pytest.fixture
def encoded(monkeypatch):
    """Collects the number of images in each call that encodes some."""
    counts, encode = [], RetrievalSpec.encode_images

    def counting(*arguments):
        counts.append(len(encodings := encode(*arguments)))
        return encodings

    monkeypatch.setattr(RetrievalSpec, "encode_images", counting)
    return counts


def test_a_sentence_finds_the_photos_of_a_data_set_with_the_scores_of_evaluation(matcher_run, loaded, flickr, mutan):
    found = json.loads(mutan("search", matcher_run, "--text", "A red wall .", "--split", "test", "--json").out)
    assert found["hits"][0]["image"] == str(flickr / "Flicker8k_Dataset/test_0_red.jpg")
    expected = sorted(loaded.scores(split="test")[0], reverse=True)
    np.testing.assert_allclose([hit["score"] for hit in found["hits"]], expected, atol=1e-4)
    printed = mutan("search", matcher_run, "--text", "a green zebra", "--top", 6)
    assert [line.endswith("green.jpg") for line in printed.out.splitlines()] == [True] * 6
    assert "does not know these words: zebra" in printed.err


def test_a_new_photo_finds_captions_with_the_scores_of_the_embeddings(loaded):
    photo = Image.new("RGB", (50, 90), "blue")
    hits = loaded.search(image=photo, top=5).hits
    assert all("blue" in hit.caption and "blue" in hit.image for hit in hits)
    products = loaded.embed_texts([hit.caption for hit in hits]) @ loaded.embed_images([photo])[0]
    np.testing.assert_allclose([hit.score for hit in hits], products, atol=1e-4)
    assert loaded.search(image=loaded.features(photo)[0], top=5).hits == hits


def test_a_folder_is_encoded_once_and_then_only_where_it_changes(loaded, album, encoded):
    def names(text):
        return [Path(hit.image).name for hit in loaded.search(text, gallery=album).hits]

    assert (names("blue")[0], names("red")[0], len(names("red")), encoded) == ("b c.png", "a.JPG", 3, [3])
    Image.new("RGB", (99, 99), "green").save(album / "a.JPG")
    os.utime(album / "a.JPG", ns=(1, 1))
    (album / "d.webp").unlink()
    assert (names("green"), names("blue"), encoded) == (["a.JPG", "b c.png"], ["b c.png", "a.JPG"], [3, 1])
    assert loaded.search(image=Image.new("RGB", (9, 9), "blue"), gallery=album).hits[0].image.endswith("b c.png")


def test_a_photo_that_cannot_be_read_is_named_and_the_rest_are_searched(matcher_run, album, mutan):
    (album / "cut.jpg").write_bytes((album / "a.JPG").read_bytes()[:100])
    printed = mutan("search", matcher_run, "--text", "yellow", "--gallery", album)
    assert f"cannot be read (1): {album / 'cut.jpg'}" in printed.err
    assert printed.out.splitlines()[0].endswith("d.webp")


def test_other_weights_do_not_meet_the_kept_encodings(loaded, encoded, monkeypatch):
    before = loaded.search("red", split="val").hits
    constants = {"normalization": loaded.variables["constants"]["normalization"] | {"scale": np.float32(50)}}
    monkeypatch.setattr(loaded, "variables", loaded.variables | {"constants": constants})
    assert loaded.search("red", split="val").hits != before
    assert encoded == [6, 6]


def test_an_interrupted_damaged_or_unwritable_cache_never_changes_the_result(tmp_path):
    file, asked = tmp_path / "kept", []

    def encode(items, stop=None):
        for item in items:
            if item == stop:
                raise KeyboardInterrupt
            asked.append(int(item))
            yield np.array([item]), np.array([[10.0 * item]])

    def result():
        return cached_encodings(file, "abc", encode)[1].ravel().tolist()

    with pytest.raises(KeyboardInterrupt):
        cached_encodings(file, "abc", lambda items: encode(items, stop=2))
    assert (result(), asked) == ([0, 10, 20], [0, 1, 2])
    file.write_bytes(file.read_bytes()[:-3])
    with toy.disk_full_at(10):
        assert result() == [0, 10, 20]


def test_a_query_or_gallery_that_cannot_be_ranked_gets_a_message(loaded, album, tmp_path):
    (tmp_path / "empty").mkdir()
    for options, message in [
        ({"text": "Zebras galore"}, "knows none of these words.*zebras galore"),
        ({"text": "..."}, "has no words"),
        ({}, "either a text or an image"),
        ({"text": "red", "top": 0}, "at least 1"),
        ({"text": "red", "gallery": tmp_path / "absent"}, "neither a data set nor a folder"),
        ({"text": "red", "gallery": tmp_path / "empty"}, "holds no photos"),
        ({"text": "red", "gallery": album, "split": "test"}, "has no split"),
    ]:
        with pytest.raises(UserError, match=message):
            loaded.search(**options)
