"""Reranking, and the matcher of words and regions, against plain definitions."""

import json

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mutan_jax
from mutan_jax import fusion, metrics, models
from mutan_jax.data.dataset import Dataset
from mutan_jax.metrics.ranking import ranks_in_blocks
from mutan_jax.runs.spec import Inputs, Member
from mutan_jax.tasks.retrieval.reranking import Reranking, reranked
from tests import toy


def plain_rank(first, second, true, top):
    """Sorts twice, each time with the true candidates behind their ties."""
    order = sorted(range(len(first)), key=lambda n: (-first[n], true[n]))
    order[:top] = sorted(order[:top], key=lambda n: (-second[n], true[n]))
    return 1 + next(place for place, n in enumerate(order) if true[n])


def plain_ranks(first, second, owners, top):
    true = owners[:, None] == np.arange(first.shape[1])
    by_image = [plain_rank(*each, top) for each in zip(first.T, second.T, true.T, strict=True)]
    return by_image, [plain_rank(*each, top) for each in zip(first, second, true, strict=True)]


class Table:
    """Stands for a costly matcher's spec. An encoding is a number of a caption or an image."""

    def __init__(self, scores):
        self.encode_texts = lambda _, tokens: tokens[:, 0]
        self.encode_stored = lambda _, store, rows: rows
        self.pair_scores = lambda _, texts, images, captions, own: [scores[texts[captions], images[own]]]


@given(st.integers(0, 2**32 - 1), st.integers(1, 14), st.booleans())
def test_reranked_ranks_are_those_of_sorting_twice(seed, top, constant):
    random = np.random.default_rng(seed)
    owners = np.sort(np.append(np.arange(5), random.integers(0, 5, 7)))
    first = random.normal(size=(12, 5)).astype(np.float32)
    second = random.integers(0, 4, (12, 5)).astype(np.float32)  # With ties.
    if constant:
        first, second = np.zeros_like(first), np.zeros_like(second)
    rows = [(first[part], part) for part in np.array_split(np.arange(12), 3)]
    ranks = ranks_in_blocks(lambda: [(scores, owners[part]) for scores, part in rows], 5)
    member = Member(Table(second), {}, Inputs(np.arange(12)[:, None], owners, None))
    found = reranked(ranks, rows, owners, Reranking([member], top))
    assert [each.tolist() for each in found] == list(plain_ranks(first, second, owners, top))


@pytest.mark.parametrize(
    "core", [fusion.Mutan(q_size=3, v_size=4, core_size=5, rank=2, outputs=1), fusion.Mlb(outputs=1)]
)
def test_alignment_is_the_mean_over_words_of_the_best_regions_score(core):
    model = models.AlignmentMatcher(encoder=models.BagEncoder(words=9, size=6), fusion=core)
    tokens, grids = np.array([[3, 1, 4], [5, 0, 0]]), np.random.default_rng(0).normal(size=(4, 2, 3, 7))
    variables = jax.jit(model.init)(jax.random.key(0), tokens, grids)
    words = variables["params"]["encoder"]["embedding"][:, None]
    table = jax.jit(core.apply)({"params": variables["params"]["fusion"]}, words, grids.reshape(1, -1, 7))
    best = np.asarray(table).reshape(9, 4, 6).max(axis=-1)
    expected = [best[[3, 1, 4]].mean(axis=0), best[5]]
    np.testing.assert_allclose(jax.jit(model.apply)(variables, tokens, grids), expected, atol=1e-5)


@pytest.fixture(scope="module")
def costly(tmp_path_factory, captioned):
    """A Tucker core over regions and a tower's words. It is hardly trained, so that it disagrees."""
    folder, encoder = tmp_path_factory.mktemp("costly"), {"kind": "pretrained", "name": str(toy.TOWERS / "bert")}
    changes = {"model.matcher.kind": "alignment", "model.encoder": encoder, "steps": 1}
    mutan_jax.train("tiny_retrieval", captioned, folder, changes)
    return folder


def test_evaluate_reranks_the_best_few(matcher_run, costly, captioned, mutan):
    first, second = (mutan_jax.load(run).scores() for run in (matcher_run, costly))
    _, owners = np.unique(
        Dataset(captioned).split("val")["image"].combine_chunks().dictionary_encode().indices, return_inverse=True
    )
    report = json.loads(mutan("evaluate", matcher_run, "--rerank", costly, "--rerank-top", 3, "--json").out)
    for way, ranks in zip(("sentence", "image"), plain_ranks(first, second, owners, 3), strict=True):
        assert report[f"{way}_retrieval"]["r1"] == pytest.approx(100 * ranks.count(1) / len(ranks))
    assert report["image_retrieval"] != metrics.recall(first, owners)["image_retrieval"]
    summed = mutan_jax.evaluate(matcher_run, rerank=[matcher_run, costly], rerank_top=1000)
    assert summed == mutan_jax.evaluate(matcher_run, costly) | {"reranked": 1000}


def test_search_reranks_the_best_few_in_both_directions(matcher_run, costly, flickr, mutan):
    first, second = mutan_jax.load(matcher_run), mutan_jax.load(costly)
    galleries = first.gallery(), second.gallery(), first.gallery(rerank=second, rerank_top=8)
    for query in {"text": "A red wall"}, {"image": next(flickr.rglob("*.jpg"))}:
        candidates, everything, found = (
            each.search(top=top, **query).hits for each, top in zip(galleries, (8, 999, 4), strict=True)
        )
        chosen = {(hit.image, hit.caption) for hit in candidates}
        expected = [hit.score for hit in everything if (hit.image, hit.caption) in chosen][:4]
        assert [hit.score for hit in found] == pytest.approx(expected, abs=1e-5)
        assert {(hit.image, hit.caption) for hit in found} <= chosen
    printed = mutan("search", matcher_run, "--text", "A red wall", "--rerank", costly, "--top", 1, "--json").out
    assert json.loads(printed)["hits"][0]["image"] == galleries[1].search("A red wall").hits[0].image


def test_reranking_that_cannot_be_done_is_refused(run, matcher_run, mutan):
    assert "needs a retrieval run" in mutan("evaluate", matcher_run, "--rerank", run, status=2).err
    assert "Add --rerank RUN" in mutan("evaluate", matcher_run, "--rerank-top", 3, status=2).err
    assert "from 1 to" in mutan("evaluate", matcher_run, "--rerank", matcher_run, "--rerank-top", 0, status=2).err
    assert "no candidates to rerank" in mutan("evaluate", run, "--rerank", matcher_run, status=2).err
