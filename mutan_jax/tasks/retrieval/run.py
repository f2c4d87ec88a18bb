"""A trained matcher: its recall, its embeddings, and search."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from mutan_jax.errors import UserError, all_results
from mutan_jax.metrics.ranking import DIRECTIONS
from mutan_jax.parallel.devices import even_size, slices
from mutan_jax.runs.findings import Card, Findings, draw_cards
from mutan_jax.runs.overlap import ScoredSplit
from mutan_jax.runs.run import Image, Run
from mutan_jax.runs.spec import Member
from mutan_jax.storage.paths import PathLike
from mutan_jax.tasks.retrieval.gallery import Gallery
from mutan_jax.tasks.retrieval.ranking import Ranking, score_rows
from mutan_jax.tasks.retrieval.spec import RetrievalSpec

_IMAGES_AT_ONCE = 64
_RECALLS = {"r1": "R@1 in %", "r5": "R@5 in %", "r10": "R@10 in %", "median_rank": "median rank"}


class RetrievalRun(Run[RetrievalSpec]):
    """What `load` returns for a run of retrieval."""

    def findings(self, member: Member, split: ScoredSplit) -> Findings:
        ranking, images = Ranking([member]), split.examples["image"].unique().to_pylist()
        report, owners, ranks = ranking.report(split), ranking.owners, ranking.caption_ranks()
        rivals = np.zeros(len(owners), int)
        for scores, rows in ranking.rows():
            own = np.arange(len(images)) == owners[rows, None]
            rivals[rows] = np.where(own, -np.inf, scores).argmax(axis=1)

        def card(row: int) -> Card:
            outcome = f"Ranked {ranks[row]:,} of {len(images):,}"
            rival = images[rivals[row]] if ranks[row] > 1 else None
            return Card(images[owners[row]], split.examples["caption"][row].as_py(), outcome, rival=rival)

        parts = {"": report}
        if count := report.get("unseen", {}).get("count"):
            parts[f", on unseen photos ({count:,})"] = report["unseen"]
        recalls = {
            f"{way.replace('_', ' ').capitalize()}, {label}{ending}": part[way][key]
            for ending, part in parts.items()
            for way in DIRECTIONS
            for key, label in _RECALLS.items()
        }
        return Findings(recalls, draw_cards(card, right=ranks == 1, wrong=ranks > 1))

    def scores(
        self, data: PathLike | None = None, split: str = "val", tile: int | None = None
    ) -> Float[np.ndarray, "captions images"]:
        """Returns the score of each of a split's captions with each of its images, both in the split's order."""
        dataset = self.dataset(data)
        member = Member(self.spec, self.variables, self.spec.inputs(dataset.split(split), self.store(dataset)))
        matrix = np.empty((len(member.inputs.tokens), len(np.unique(member.inputs.feature_rows))), np.float32)
        for scores, captions in score_rows([member], tile):
            matrix[captions] = scores
        return matrix

    def embed_texts(self, sentences: Sequence[str]) -> Float[np.ndarray, "sentences k"]:
        """Returns vectors whose dot products with those of `embed_images` are the scores."""
        self._require_factored(sentences)
        return self.spec.encode_texts(self.variables, self.spec.reader.queries(sentences))

    def embed_images(self, images: Sequence[Image]) -> Float[np.ndarray, "images k"]:
        """Takes files, Pillow images or arrays of features."""
        self._require_factored(images)
        features = all_results(self.features_of_each(images))
        size = even_size(len(images), _IMAGES_AT_ONCE) if len({x.shape for x in features}) == 1 else 1  # Of regions.
        return self.spec.encode_images(self.variables, map(np.stack, slices(features, size)), size)

    def gallery(
        self,
        source: PathLike | None = None,
        split: str | None = None,
        rerank: RetrievalRun | Sequence[RetrievalRun] = (),
        rerank_top: int | None = None,
    ) -> Gallery:
        """Opens a data set (by default the one of training) or a folder of photos, to search many times.

        The run `rerank`, or the sum of several, reorders each query's `rerank_top` best: by default 50.
        """
        return Gallery(self, source, split, [rerank] if isinstance(rerank, Run) else rerank, rerank_top)

    def search(
        self,
        text: str | Sequence[str] | None = None,
        image: Image | Sequence[Image] | None = None,
        gallery: PathLike | None = None,
        split: str | None = None,
        top: int = 10,
        rerank: RetrievalRun | Sequence[RetrievalRun] = (),
        rerank_top: int | None = None,
    ) -> Any:
        """Searches a gallery once, with a sentence or a photo, or a list of either. See `Gallery.search`."""
        return self.gallery(gallery, split, rerank, rerank_top).search(text, image, top)

    def _require_factored(self, items: Sequence[Any]) -> None:
        if not self.model.factored:
            raise UserError(f"The score of {self.folder} is no dot product, so its model has no embeddings.")
        if isinstance(items, str) or not len(items):
            raise UserError(f"Give a list of one or more items to embed, not {items!r}.")
