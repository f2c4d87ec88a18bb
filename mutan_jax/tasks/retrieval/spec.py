"""A matcher's loss, its encodings, and its scores of all captions against all images, in tiles."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mutan_jax.aliases import Batch, Report
from mutan_jax.errors import UserError
from mutan_jax.features.source import Features
from mutan_jax.losses import RANKING_LOSSES, Shard
from mutan_jax.metrics.ranking import DIRECTIONS, recall_sum
from mutan_jax.nn.collectives import all_gather, local_rows
from mutan_jax.nn.dropout import Keys
from mutan_jax.nn.masking import valid_rows
from mutan_jax.parallel import devices
from mutan_jax.parallel.devices import even_size, slices
from mutan_jax.runs.overlap import ScoredSplit
from mutan_jax.runs.spec import Member, Spec, Typical
from mutan_jax.tasks.retrieval.config import RetrievalConfig
from mutan_jax.tasks.retrieval.negatives import Pairs, local_scores
from mutan_jax.tasks.retrieval.ranking import Ranking, recall_report
from mutan_jax.tasks.retrieval.reranking import Reranking, checked_top
from mutan_jax.training.step import Variables

TILE_CAPTIONS = 256  # On each device.
_VALUES_OF_PAIRS = 2**23  # The same, of their encodings.
# Of the 30,000 training captions of Flickr8k, cut at 30 words.
_CAPTION_LENGTHS = (0, 0, 15, 125, 340, 853, 1949, 2500, 2919, 3317, 3311, 3132, 2771, 2334, 1864, 1338,
    979, 684, 518, 369, 213, 138, 105, 80, 51, 36, 19, 10, 8, 9, 13)  # fmt: skip


class ImageTiles(NamedTuple):
    """Encoded images on the devices, in tiles of one shape."""

    tiles: Sequence[Array]
    total: int


class RetrievalSpec(Spec[RetrievalConfig]):
    TITLE, SCORE = "Image-sentence retrieval", "Sum of recalls"
    TYPICAL = Typical(566_435, 113_287, 26_000, _CAPTION_LENGTHS)  # COCO in Karpathy's split.
    RELATES_ROWS = True

    def with_published(self, variables: Variables) -> Variables:
        if self.tower and self.config.compares_towers:
            variables["constants"]["cosine"] |= self.tower.logit_scaling()
        return super().with_published(variables)

    def loss(self, variables: Variables, batch: Batch, keys: Keys, axis_name: str | None = None) -> dict[str, Array]:
        """Each device holds only its own rows of the scores. Any `places` say which those are."""
        config, pairs = self.config.loss, self._pairs(batch, axis_name)
        options = config.negatives, config.similar, self.config.accumulation
        scores, negatives = local_scores(self.model, variables, batch, keys, pairs, *options)
        loss, shard = RANKING_LOSSES[config.kind], Shard(pairs.places, axis_name)
        if config.kind not in RANKING_LOSSES.built_in:  # It takes the whole matrix.
            whole = loss(pairs.gather(scores, exact=True), pairs.gather(negatives))
            return {"loss": jnp.take(whole, pairs.places, axis=0, mode="clip")}
        if config.kind == "sampled_hinge":
            first_key = (
                jax.random.key(0)
                if keys is None
                else jax.random.wrap_key_data(pairs.gather(jax.random.key_data(keys))[0])
            )
            loss = functools.partial(loss, key=first_key)
        return {
            "loss": loss(
                scores, negatives, shard=shard, **{"margin": config.margin} if config.kind != "softmax" else {}
            )
        }

    def _pairs(self, batch: Batch, axis_name: str | None) -> Pairs:
        places = batch.get("places", local_rows(len(batch["tokens"]), axis_name))
        all_places = all_gather(places, axis_name)
        size = self.config.batch_size if "places" in batch else len(all_places)
        order = jnp.zeros(size, int).at[all_places].set(jnp.arange(len(all_places)), mode="drop")

        def gather(rows: Array, exact: bool = False) -> Array:
            """In bfloat16, the encodings cross the network in that type."""
            sent = rows.astype(self.config.compute_dtype) if rows.dtype == jnp.float32 and not exact else rows
            return all_gather(sent, axis_name)[order].astype(rows.dtype)

        return Pairs(places, jnp.ones(size, bool) if "places" in batch else gather(valid_rows(batch)), gather)

    def made_up_targets(self, images: np.ndarray) -> Batch:
        return {"images": images}

    def evaluate(
        self, members: Sequence[Member], split: ScoredSplit, tile: int | None = None, rules: str | None = None
    ) -> Report:
        """Returns recall and median rank in both directions. A tile is at most `tile` captions by as many images."""
        if rules:
            raise UserError(f"The rules are those of VQA accuracy, and {members[0].name} is a retrieval run.")
        return split.report(lambda captions: recall_report([member.on(captions) for member in members], tile))

    def evaluate_each(self, members: Sequence[Member], split: ScoredSplit) -> tuple[Report, np.ndarray]:
        ranking = Ranking(members)
        return ranking.report(split), ranking.caption_scores()

    def require_candidates(self, name: object) -> None:
        """Every query has some."""

    def evaluate_reranked(
        self, members: Sequence[Member], split: ScoredSplit, rerankers: Sequence[Member], top: int | None
    ) -> Report:
        reranking = Reranking(rerankers, checked_top(top, rerankers))

        def of_some(captions: np.ndarray) -> Report:
            return recall_report([member.on(captions) for member in members], None, reranking.on(captions))

        return split.report(of_some) | {"reranked": reranking.top}

    def headline(self, report: Report) -> dict[str, float]:
        return {"recall_sum": recall_sum(report)} | {f"{way}_r1": report[way]["r1"] for way in DIRECTIONS}

    def score_lines(self, report: Report) -> Iterator[str]:
        title = f"All {report['images']:,} images and {report['captions']:,} captions"
        reranked = f", with each query's best {report['reranked']:,} reranked" if "reranked" in report else ""
        yield from _recall_lines(title + reranked, report)
        if folds := report.get("mean_over_folds_of_1000"):
            yield from _recall_lines(f"Mean over {folds['folds']} folds of 1,000 images", folds)

    def program(self, variables: Variables) -> tuple[Callable[[Array, Array], Array], str]:
        encode_text, encode_image, score = (
            self.on_one_example(variables, method) for method in ("encode_text", "encode_image", "scores")
        )

        def scores(tokens: Array, features: Array) -> Array:
            texts, images = jax.vmap(encode_text)(tokens), jax.vmap(encode_image)(features)

            def row(text: Array) -> Array:
                return jax.vmap(functools.partial(score, text))(images[:, None])[:, 0]

            # Unless a score is a dot product, all pairs at once would not fit in memory.
            return jax.vmap(row)(texts) if self.model.factored else jax.lax.map(row, texts)

        return scores, "captions, images"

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

    def pair_scores(
        self,
        variables: Variables,
        texts: np.ndarray,
        images: np.ndarray,
        captions: np.ndarray,
        their_images: np.ndarray,
    ) -> Iterator[Float[np.ndarray, "pairs"]]:
        """Scores some pairs of encodings, which are given by their numbers."""
        at_once = max(1, _VALUES_OF_PAIRS // (texts[0].size + images[0].size)) * jax.local_device_count()
        size, pairs = even_size(len(captions), at_once), np.stack([captions, their_images], axis=1)
        return devices.map_batches(self._pair_scores, (variables, texts, images), slices(pairs, size), size)

    @functools.cached_property
    def _pair_scores(self) -> Callable:
        def some(shared: tuple[Variables, Array, Array], pairs: Array) -> Any:
            variables, texts, images = shared
            return self.model.apply(variables, texts[pairs[:, 0]], images[pairs[:, 1:]], method="scores")[:, 0]

        return self.compiled(some)

    @functools.cached_property
    def _encode_text(self) -> Callable:
        return self.compiled(functools.partial(self.model.apply, method="encode_text"))

    @functools.cached_property
    def _encode_image(self) -> Callable:
        return self.compiled(functools.partial(self.model.apply, method="encode_image"))

    @functools.cached_property
    def _scores(self) -> Callable:
        def tile(shared: tuple[Variables, Array], texts: Array) -> Any:
            return self.model.apply(shared[0], texts, shared[1], method="scores")

        return self.compiled(tile)


def _recall_lines(title: str, report: Report) -> Iterator[str]:
    yield from (title, f"{'':20}    R@1    R@5   R@10  median rank")
    for direction in DIRECTIONS:
        r1, r5, r10, median = report[direction].values()
        yield f"  {direction.replace('_', ' '):18} {r1:6.1f} {r5:6.1f} {r10:6.1f} {median:12g}"


def _joined(compiled: Callable, variables: Variables, batches: Iterable[np.ndarray], size: int) -> np.ndarray:
    """Encodings leave in float32, which holds bfloat16 exactly and which NumPy can store."""
    return np.concatenate(
        list(devices.map_batches(compiled, variables, batches, size)), dtype=np.float32, casting="unsafe"
    )
