"""How a run does on a split, in the detail that a report shows."""

import collections
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from mutan_jax.analysis.ranks import question_types
from mutan_jax.data.dataset import Dataset
from mutan_jax.data.photo_files import locate_photos
from mutan_jax.files import PathLike
from mutan_jax.metrics.ranking import DIRECTIONS, ranks_of_images
from mutan_jax.metrics.report import question_scores
from mutan_jax.pages.markup import thumbnail
from mutan_jax.run.base import scored_split
from mutan_jax.run.retrieval import RetrievalRun
from mutan_jax.run.vqa import VqaRun, open_annotated
from mutan_jax.tasks.answerer import likeliest_answers
from mutan_jax.tasks.ranking import Member, image_numbers, score_rows

_CARDS, _TYPES = 6, 12
_RECALLS = {"r1": "R@1", "r5": "R@5", "r10": "R@10", "median_rank": "median rank"}


class Card(NamedTuple):
    image: str
    text: str
    outcome: str
    expected: str = ""
    rival: str | None = None  # The image that was ranked first, and then its thumbnail.
    photo: str | None = None


class Findings(NamedTuple):
    scores: dict[str, float]
    cards: dict[str, list[Card]]  # The `right` and the `wrong`.
    notes: list[str]


def of_answers(run: VqaRun, data: PathLike | None, split: str | None) -> Findings:
    scored, members = open_annotated([run], data, split)
    dataset, questions = scored.dataset, scored.examples
    answers, given = likeliest_answers(members), questions["answers"].to_pylist()
    scores = np.array(question_scores(answers, given, dataset.metric, run.config.answers.rules))
    groups = {f"All questions ({len(scores):,})": scores}
    if scored.unseen.any() and not scored.unseen.all():
        groups[f"On unseen photos ({scored.unseen.sum():,})"] = scores[scored.unseen]
    for form, kinds in (("Answer: {}", questions["answer_type"].to_pylist()), ("{} …", question_types(questions))):
        for kind, count in collections.Counter(filter(None, kinds)).most_common(_TYPES):
            groups[f"{form.format(kind)} ({count:,})"] = scores[np.array(kinds) == kind]

    def card(row: int) -> Card:
        (example,) = questions.slice(row, 1).to_pylist()
        return Card(example["image"], example["question"], answers[row], example["answer"] * int(scores[row] == 0))

    cards = {"right": list(map(card, _drawn(scores == 1))), "wrong": list(map(card, _drawn(scores == 0)))}
    return Findings(
        {label: 100 * own.mean() for label, own in groups.items()}, _with_photos(cards, dataset), scored.notes()
    )


def of_rankings(run: RetrievalRun, data: PathLike | None, split: str | None) -> Findings:
    report, scored = run.evaluate(data, split or "val"), scored_split([run], data, split)
    dataset, captions = scored.dataset, scored.examples
    inputs, images = run.blueprint.inputs(captions, run.store(dataset)), captions["image"].unique().to_pylist()
    owners = image_numbers(inputs)
    ranks, rivals = np.zeros((2, len(owners)), int)
    for scores, rows in score_rows([Member(run.blueprint, run.variables, inputs)]):
        own = np.arange(len(images)) == owners[rows, None]
        ranks[rows] = ranks_of_images(scores, owners[rows])
        rivals[rows] = np.where(own, -np.inf, scores).argmax(axis=1)

    def card(row: int) -> Card:
        outcome, rival = f"Ranked {ranks[row]:,} of {len(images):,}", images[rivals[row]] if ranks[row] > 1 else None
        return Card(images[owners[row]], captions["caption"][row].as_py(), outcome, rival=rival)

    cards = {"right": list(map(card, _drawn(ranks == 1))), "wrong": list(map(card, _drawn(ranks > 1)))}
    parts = {"": report}
    if count := report.get("unseen", {}).get("count"):
        parts[f", on unseen photos ({count:,})"] = report["unseen"]
    recalls = {
        f"{way.replace('_', ' ').capitalize()}, {label}{ending}": part[way][key]
        for ending, part in parts.items()
        for way in DIRECTIONS
        for key, label in _RECALLS.items()
    }
    return Findings(recalls, _with_photos(cards, dataset), scored.notes())


def _drawn(eligible: np.ndarray) -> list[int]:
    """All runs draw in one order, so they tend to show the same examples."""
    order = np.random.default_rng(0).permutation(len(eligible))
    return order[eligible[order]][:_CARDS].tolist()


def _with_photos(cards: dict[str, list[Card]], dataset: Dataset) -> dict[str, list[Card]]:
    names = {name for group in cards.values() for card in group for name in (card.image, card.rival) if name}
    found = {name: thumbnail(photo) for name, photo in locate_photos(dataset.photos, sorted(names)).items()}

    def shown(card: Card) -> Card:
        name = PurePosixPath(card.image).name  # A table may name its photos by their whole paths.
        return card._replace(image=name, photo=found.get(card.image), rival=found.get(card.rival or ""))

    return {verdict: list(map(shown, group)) for verdict, group in cards.items()}
