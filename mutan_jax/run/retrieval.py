"""A trained matcher: its recall, its embeddings, and search."""

from collections.abc import Sequence
from typing import Any, cast

import jax
import numpy as np
import pyarrow as pa
from jaxtyping import Float

from mutan_jax.errors import UserError
from mutan_jax.features.photos import Photo
from mutan_jax.files import PathLike
from mutan_jax.run.base import Image, Run, inputs_of, scored_split
from mutan_jax.run.gallery import Gallery, Results
from mutan_jax.tasks.ranking import Member, report, score_rows
from mutan_jax.tasks.retriever import Retriever


class RetrievalRun(Run[Retriever]):
    def evaluate(self, data: PathLike | None = None, split: str = "val", tile: int | None = None) -> dict[str, Any]:
        """Returns recall and median rank in both directions. A tile is at most `tile` captions by as many images."""
        return evaluate_ensemble([self], data, split, tile)

    def scores(
        self, data: PathLike | None = None, split: str = "val", tile: int | None = None
    ) -> Float[np.ndarray, "captions images"]:
        """Returns the score of each of a split's captions with each of its images, both in the split's order."""
        dataset = self.dataset(data)
        member = Member(
            self.blueprint, self.variables, self.blueprint.inputs(dataset.split(split), self.store(dataset))
        )
        matrix = np.empty((len(member.inputs.tokens), len(np.unique(member.inputs.feature_rows))), np.float32)
        for scores, captions in score_rows([member], tile):
            matrix[captions] = scores
        return matrix

    def embed_texts(self, sentences: Sequence[str]) -> Float[np.ndarray, "sentences k"]:
        """Returns vectors whose dot products with those of `embed_images` are the scores."""
        self._require_factored(sentences)
        tokens = [self.vocabulary.encode_query(sentence, self.config.text.max_words)[0] for sentence in sentences]
        return self.blueprint.encode_texts(self.variables, np.concatenate(tokens))

    def embed_images(self, images: Sequence[Image]) -> Float[np.ndarray, "images k"]:
        """Takes files, Pillow images or arrays of features."""
        self._require_factored(images)
        if any(isinstance(image, np.ndarray | jax.Array) for image in images):  # Their regions may differ in number.
            return self.blueprint.encode_images(self.variables, map(self.features, images), 1)
        return self.blueprint.encode_images(
            self.variables, self.photo_features(cast(Sequence[Photo], images)), self.extractor.batch_size(len(images))
        )

    def gallery(self, source: PathLike | None = None, split: str | None = None) -> Gallery:
        """Opens a data set (by default the one of training) or a folder of photos, to search many times."""
        return Gallery(self, source, split)

    def search(
        self,
        text: str | None = None,
        image: Image | None = None,
        gallery: PathLike | None = None,
        split: str | None = None,
        top: int = 10,
    ) -> Results:
        """Searches a gallery once, with a sentence or with a photo. See `Gallery.search`."""
        return self.gallery(gallery, split).search(text, image, top)

    def _require_factored(self, items: Sequence[Any]) -> None:
        if not self.model.factored:
            raise UserError(f"The score of {self.folder} is no dot product, so its model has no embeddings.")
        if isinstance(items, str) or not len(items):
            raise UserError(f"Give a list of one or more items to embed, not {items!r}.")


def evaluate_ensemble(
    runs: Sequence[RetrievalRun], data: PathLike | None = None, split: str = "val", tile: int | None = None
) -> dict[str, Any]:
    scored = scored_split(runs, data, split)
    members = members_of(runs, data, split, scored.examples)
    return scored.report(lambda captions: report([member.on(captions) for member in members], tile))


def members_of(runs: Sequence[RetrievalRun], data: PathLike | None, split: str, captions: pa.Table) -> list[Member]:
    inputs = inputs_of(runs, data, split, captions)
    return [Member(run.blueprint, run.variables, each) for run, each in zip(runs, inputs, strict=True)]
