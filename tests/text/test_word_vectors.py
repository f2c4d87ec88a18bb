import gzip

import jax
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import tokenizers

from mutan_jax import UserError, load_config
from mutan_jax.text import learnt_vectors
from mutan_jax.text.published_vectors import read_vectors
from tests import toy

ROWS = {"Red": [9, 9], "red": [1, 2], "Paris": [3, 4], "café": [5, 6], "don't": [7, 8], "other": [0, 0]}
GLOVE = "".join(f"{word} {x} {y}\n" for word, (x, y) in ROWS.items()).encode()
BINARY = b"6 2\n" + b"".join(f"{word} ".encode() + np.float32(row).tobytes() + b"\n" for word, row in ROWS.items())


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("glove.txt", GLOVE + b". . . 1 1\n"),
        ("saved.txt", b"\xef\xbb\xbf6 2\r\n" + GLOVE.replace(b"\n", b" \r\n") + b"\r\n"),
        ("fasttext.vec.gz", gzip.compress(b"6 2\n" + GLOVE, mtime=0)),
        ("word2vec.bin", BINARY),
        ("word2vec.bin.gz", gzip.compress(BINARY, mtime=0)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_kind_of_file_gives_the_same_vectors_and_prefers_the_exact_spelling(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    vectors = read_vectors(str(tmp_path / name), ["red", "paris", "café", "dont", "absent"])
    assert jax.tree.map(list, vectors) == {"red": [1, 2], "paris": [3, 4], "café": [5, 6], "dont": [7, 8]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", GLOVE + b"last 1", "line 7: expected a word and 2 numbers"),
        ("a.txt", b"blue 1 2\nred 1 2 3\n", "line 2: expected a word and 2 numbers"),
        ("a.txt", b"blue 1 2\nred 1 x\n", "line 2: could not convert"),
        ("a.txt", b"red 1 nan\n", "not finite"),
        ("a.txt", b"rouge 1 2\n", "none of the 1 words"),
        ("a.vec", b"9 2\n" + GLOVE, "cut short, at 6 of 9"),
        ("a.bin", BINARY[:-5], "cut short, at 5 of 6"),
        ("a.txt", None, "No such file"),
    ],
)
def test_a_broken_file_is_explained(name, content, message, tmp_path):
    if content:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=message) as raised:
        read_vectors(str(tmp_path / name), ["red"])
    assert name in str(raised.value)


def test_a_text_model_gives_the_mean_of_a_words_pieces_and_nothing_for_an_unknown_one(tmp_path):
    pieces = {"[UNK]": 0, "snow": 1, "##board": 2, "red": 3}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(pieces, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(["[UNK]"])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    table = np.arange(8).reshape(4, 2).astype(ml_dtypes.bfloat16)
    tensors = {"bert.embeddings.position_embeddings.weight": -table, "bert.embeddings.word_embeddings.weight": table}
    safetensors.numpy.save_file(tensors, tmp_path / "model.safetensors")
    vectors = read_vectors(str(tmp_path), ["red", "snowboard", "zebra"])
    assert jax.tree.map(list, vectors) == {"red": [6, 7], "snowboard": [3, 4]}


@pytest.mark.parametrize("source", learnt_vectors.SOURCES)
def test_learnt_vectors_put_words_for_the_same_thing_together(source):
    random, owners = np.random.default_rng(0), np.arange(900) // 3
    things = random.integers(4, size=300)
    # Words 1 and 5 name thing 0, and so on. No caption has both, and word 9 says nothing.
    tokens = np.stack([1 + things[owners] + 4 * random.integers(2, size=900), np.full(900, 9)], axis=1)
    features = np.float32(np.eye(4, 10)[things] + random.normal(0, 0.2, (300, 10)))
    if source == "cca":
        vectors = learnt_vectors.from_cca(tokens, owners, features, 4)
    else:
        vectors = learnt_vectors.from_cooccurrence(tokens, owners, 4)
    distances = np.linalg.norm(vectors[1:5, None] - vectors[None, 5:9], axis=-1)
    assert np.diag(distances).max() < 0.3 * distances[~np.eye(4, dtype=bool)].min()


def test_a_question_encoder_starts_from_a_file(data, tmp_path):
    (tmp_path / "glove.txt").write_bytes(GLOVE)
    task = toy.training("tiny_vqa", data, {"text.vectors": tmp_path / "glove.txt"})
    table = task.init(jax.random.key(0))["params"]["encoder"]["embedding"]
    assert table.shape[1] == 16
    assert table[task.spec.vocabulary.word_ids["red"], :2].tolist() == [1, 2]


def test_wider_vectors_are_reduced_and_keep_their_distances(captioned, tmp_path):
    (tmp_path / "wide.txt").write_text("red 0 0 0 1\ngreen 0 3 0 1\nblue 0 0 4 1\n")
    config = load_config("tiny_retrieval", {"text.vectors": tmp_path / "wide.txt", "model.encoder.size": 2})
    task = toy.training(config, captioned)
    table = task.init(jax.random.key(0))["params"]["encoder"]["embedding"]
    red, green, blue = (table[task.spec.vocabulary.word_ids[word]] for word in ("red", "green", "blue"))
    np.testing.assert_allclose(np.linalg.norm([red - green, red - blue, green - blue], axis=1), [3, 4, 5], rtol=1e-5)


def test_a_wrong_name_can_be_put_right_in_the_same_folder(captioned, mutan, tmp_path):
    train = "train", "--config", "tiny_retrieval", "--data", captioned, "--workdir", tmp_path
    assert "No such file" in mutan(*train, "--config.text.vectors", tmp_path / "glvoe.txt", status=2).err
    mutan(*train, "--config.text.vectors=cooccurrence")
    assert "text.vectors was 'cooccurrence'" in mutan(*train, "--config.text.vectors=cca", status=2).err
