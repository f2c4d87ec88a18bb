import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mutan_jax.data.pipeline import feed
from mutan_jax.data.sampler import batch_rows
from mutan_jax.tasks.vqa.targets import make_targets
from mutan_jax.text.tokenizer import tokenize
from mutan_jax.text.vocabulary import Vocabulary
from tests import toy

CLASSES = ["a", "b", "c"]
GIVEN = [list("aaaaabbbbc"), list("cccbbxxxxx")]


@given(st.integers(0, 2**32 - 1), st.integers(1, 40), st.integers(1, 40))
def test_batches_are_full_and_every_epoch_holds_each_example_once(seed, batch_size, examples):
    rows = np.array([batch_rows(seed, step, batch_size, examples) for step in range(examples)])
    assert (np.sort(rows.reshape(batch_size, examples)) == np.arange(examples)).all()


def test_seeds_and_epochs_shuffle_differently():
    orders = {tuple(batch_rows(seed, epoch, 20, 20)) for seed in range(3) for epoch in range(3)}
    assert len(orders) == 9


def test_the_feed_gives_the_same_batches_from_any_step(data):
    def task():
        return toy.training("tiny_vqa", data, {"answers.targets": "sampled"})

    np.testing.assert_equal(list(feed(task().batch, 3, 9)), [task().batch(step) for step in range(3, 9)])


def test_vocabularies_come_from_the_training_split_alone(data):
    vocabulary = toy.training("tiny_vqa", data).spec.vocabulary
    assert vocabulary.words == ["UNK", "is", "color", "it", "red", "the", "wall", "what"]
    assert vocabulary.answers == ["no", "blue", "green", "red", "yes"]


def test_training_drops_questions_whose_answer_is_no_class(data):
    assert toy.training("tiny_vqa", data, {"answers.classes": 2}).examples == 16 + 8


def test_encoding_pads_cuts_and_maps_unknown_words():
    tokens = Vocabulary(["UNK", "is", "it"], []).encode(["Is it blue, is it?", "It!"], max_words=4)
    assert tokens.tolist() == [[2, 3, 1, 2], [3, 0, 0, 0]]


def test_typographic_quotes_and_decomposed_accents_change_no_word():
    assert tokenize("What\u2019s the \u201ccafe\u0301\u201d/bar?") == ["whats", "the", "caf\u00e9", "bar"]


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("commonest", [[1, 0, 0], [0, 0, 1]]),
        ("sampled", [[0.5, 0.5, 0], [0, 0, 1]]),
        ("soft", [np.array([1, 1, 0.3]) / 2.3, np.array([0, 0.6, 0.9]) / 1.5]),
    ],
)
def test_targets_and_draws_from_them_have_the_stated_distribution(kind, expected):
    targets = make_targets(kind, ["a", "c"], GIVEN, CLASSES)
    np.testing.assert_allclose(
        (np.eye(3)[targets.labels] * targets.weights[..., None]).sum(axis=1), expected, atol=1e-6
    )
    drawn = targets.take(np.repeat([0, 1], 5000)).sample(np.random.default_rng(0)).labels
    np.testing.assert_allclose(np.eye(3)[drawn].reshape(2, -1, 3).mean(axis=1), expected, atol=0.02)
