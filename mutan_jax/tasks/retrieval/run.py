"""A trained matcher: its recall, its embeddings, and search."""

from collections.abc import Sequence
from typing import Any, cast

import jax
import numpy as np
from jaxtyping import Float

from mutan_jax.errors import UserError
from mutan_jax.features.photos import Photo
from mutan_jax.metrics.ranking import DIRECTIONS, ranks_of_images
from mutan_jax.runs.findings import Card, Findings, draw_cards
from mutan_jax.runs.overlap import ScoredSplit
from mutan_jax.runs.run import Image, Run
from mutan_jax.runs.spec import Member
from mutan_jax.storage.paths import PathLike
from mutan_jax.tasks.retrieval.gallery import Gallery, Results
from mutan_jax.tasks.retrieval.ranking import image_numbers, score_rows
from mutan_jax.tasks.retrieval.spec import RetrievalSpec

_RECALLS = {"r1": "R@1", "r5": "R@5", "r10": "R@10", "median_rank": "median rank"}


class RetrievalRun(Run[RetrievalSpec]):
    def findings(self, member: Member, split: ScoredSplit) -> Findings:
        report, images = self.spec.evaluate([member], split), split.examples["image"].unique().to_pylist()
        owners = image_numbers(member.inputs)
        ranks, rivals = np.zeros((2, len(owners)), int)
        for scores, rows in score_rows([member]):
            own = np.arange(len(images)) == owners[rows, None]
            ranks[rows] = ranks_of_images(scores, owners[rows])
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
        return Findings(recalls, draw_cards(card, ranks == 1, ranks > 1))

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
        if any(isinstance(image, np.ndarray | jax.Array) for image in images):  # Their regions may differ in number.
            return self.spec.encode_images(self.variables, map(self.features, images), 1)
        return self.spec.encode_images(
            self.variables, self.photo_features(cast(Sequence[Photo], images)), self.extractor.batch_size(len(images))
        )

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
        text: str | None = None,
        image: Image | None = None,
        gallery: PathLike | None = None,
        split: str | None = None,
        top: int = 10,
        rerank: RetrievalRun | Sequence[RetrievalRun] = (),
        rerank_top: int | None = None,
    ) -> Results:
        """Searches a gallery once, with a sentence or with a photo. See `Gallery.search`."""
        return self.gallery(gallery, split, rerank, rerank_top).search(text, image, top)

    def _require_factored(self, items: Sequence[Any]) -> None:
        if not self.model.factored:
            raise UserError(f"The score of {self.folder} is no dot product, so its model has no embeddings.")
        if isinstance(items, str) or not len(items):
            raise UserError(f"Give a list of one or more items to embed, not {items!r}.")
