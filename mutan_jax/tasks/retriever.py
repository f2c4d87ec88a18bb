"""A matcher's loss, its encodings, and its scores of all captions against all images, in tiles."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Key

from mutan_jax import devices, losses
from mutan_jax.data.joined import Features
from mutan_jax.devices import even_size, slices
from mutan_jax.tasks.blueprint import Blueprint
from mutan_jax.tasks.negatives import batch_scores
from mutan_jax.training.step import Variables

TILE_CAPTIONS = 256  # On each device.


class ImageTiles(NamedTuple):
    """Encoded images on the devices, in tiles of one shape."""

    tiles: Sequence[Array]
    total: int


class Retriever(Blueprint):
    def loss(self, variables: Variables, batch: Mapping[str, Array], keys: Key[Array, "batch"]) -> dict[str, Array]:
        config, axis = self.config.loss, devices.BATCH_AXIS
        layout = axis, self.config.batch_size, self.config.accumulation
        # The padding is cut off by size: a mask would cost a pass over the features.
        pairs = {name: rows for name, rows in batch.items() if name != "valid"}
        scores, negatives = batch_scores(self.model, variables, pairs, keys, config.negatives, config.similar, *layout)
        if config.kind == "softmax":
            per_pair = losses.softmax_loss(scores, negatives)
        elif config.kind == "sampled_hinge":
            first_key = jax.random.wrap_key_data(devices.whole_batch(jax.random.key_data(keys), axis)[0])
            per_pair = losses.sampled_hinge_loss(scores, negatives, first_key, config.margin)
        else:
            hinge = losses.hardest_hinge_loss if config.kind == "hardest_hinge" else losses.hinge_loss
            per_pair = hinge(scores, negatives, config.margin)
        return {"loss": per_pair.take(devices.own_rows(len(keys), axis), mode="clip")}

    def encode_texts(self, variables: Variables, tokens: np.ndarray) -> np.ndarray:
        size = even_size(len(tokens), TILE_CAPTIONS * jax.local_device_count())
        return _joined(self._encode_text, variables, slices(tokens, size), size)

    def encode_images(self, variables: Variables, features: Iterable[np.ndarray], batch_size: int) -> np.ndarray:
        return _joined(self._encode_image, variables, features, batch_size)

    def encode_stored(self, variables: Variables, store: Features, rows: np.ndarray) -> np.ndarray:
        size = even_size(len(rows), self.rows_at_once())
        return self.encode_images(variables, map(store.gather, slices(rows, size)), size)

    def tiled(self, images: np.ndarray, tile: int | None = None) -> ImageTiles:
        """By default a tile has as many images as keep the work on its pairs within some hundred megabytes."""
        regions = math.prod(images.shape[1:-1])
        size = even_size(len(images), tile or (8192 if self.model.factored else math.ceil(256 / regions)))
        tiles = [devices.pad_rows(part, size)[None] for part in slices(images, size)]
        return ImageTiles(jax.device_put(tiles, devices.replicated()), len(images))

    def scores(
        self, variables: Variables, texts: np.ndarray, images: ImageTiles, rows: int
    ) -> Float[np.ndarray, "captions images"]:
        """Scores up to `rows` encoded captions, which are shared among the devices, against all the images."""
        padded = devices.spread(texts, rows)
        started = (self._scores((variables, tile), padded) for tile in images.tiles)
        return np.hstack([np.asarray(tile) for tile in devices.ahead(started, 1)])[: len(texts), : images.total]

    def score_blocks(
        self, variables: Variables, tokens: np.ndarray, images: ImageTiles, tile: int | None = None
    ) -> Iterator[Float[np.ndarray, "captions images"]]:
        """Yields the rows of the score matrix, a tile's captions at a time."""
        size = even_size(len(tokens), tile or TILE_CAPTIONS * jax.local_device_count())
        for texts in devices.map_batches(self._encode_text, variables, slices(tokens, size), size):
            yield self.scores(variables, texts, images, size)

    @functools.cached_property
    def _encode_text(self) -> Callable:
        return devices.data_parallel(functools.partial(self.model.apply, method="encode_text"))

    @functools.cached_property
    def _encode_image(self) -> Callable:
        return devices.data_parallel(functools.partial(self.model.apply, method="encode_image"))

    @functools.cached_property
    def _scores(self) -> Callable:
        def tile(shared: tuple[Variables, Array], texts: Array) -> Any:
            return self.model.apply(shared[0], texts, shared[1], method="scores")

        return devices.data_parallel(tile)


def _joined(compiled: Callable, variables: Variables, batches: Iterable[np.ndarray], size: int) -> np.ndarray:
    """Encodings leave in float32, which holds bfloat16 exactly and which NumPy can store."""
    return np.concatenate(
        list(devices.map_batches(compiled, variables, batches, size)), dtype=np.float32, casting="unsafe"
    )
