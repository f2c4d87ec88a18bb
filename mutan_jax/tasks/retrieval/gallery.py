"""Searching a data set or a folder of photos."""

import dataclasses
import functools
import hashlib
import itertools
import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pyarrow as pa
from tqdm import tqdm

from mutan_jax.data.dataset import MANIFEST
from mutan_jax.data.photo_files import locate_photos
from mutan_jax.errors import UserError, all_results, first_few
from mutan_jax.features.origins import describe
from mutan_jax.features.photos import Photo
from mutan_jax.features.store import to_float16
from mutan_jax.fusion.scaling import unit_length
from mutan_jax.parallel.devices import pad_rows, power_of_two, slices
from mutan_jax.runs.overlap import without_images
from mutan_jax.runs.run import Image, Run
from mutan_jax.runs.weights import is_export
from mutan_jax.storage.cache import cached_encodings, user_cache
from mutan_jax.storage.paths import AnyPath, PathLike, as_path, file_stamp, resolved
from mutan_jax.tasks.retrieval.photo_folder import PhotoFolder
from mutan_jax.tasks.retrieval.reranking import checked_top
from mutan_jax.tasks.retrieval.spec import ImageTiles, RetrievalSpec
from mutan_jax.text.readers import Reading

logger = logging.getLogger(__name__)

_CAPTIONS_AT_ONCE, _QUERIES_AT_ONCE = 4096, 256


@dataclasses.dataclass(frozen=True)
class Hit:
    score: float
    image: str  # The photo's path.
    caption: str | None = None  # Where captions were searched.


@dataclasses.dataclass(frozen=True)
class Results:
    hits: list[Hit]  # The best first.
    unknown_words: list[str]
    dropped_words: list[str] = dataclasses.field(default_factory=list)  # Past the most that the model reads.


class Gallery:
    """What a run searches in. Each side is encoded when a search first needs it, and kept in the run's folder."""

    def __init__(
        self,
        run: Run[RetrievalSpec],
        source: PathLike | None,
        split: str | None,
        rerank: Sequence[Run[RetrievalSpec]] = (),
        rerank_top: int | None = None,
    ) -> None:
        self.run, self._spec, self._split = run, run.spec, split
        self.runs = [run, *rerank]
        self._rerank_top = checked_top(rerank_top, rerank)
        if source is None or (as_path(source) / MANIFEST).exists():
            dataset = run.dataset(source)
            self._folder, self._photo_folder, self._store = dataset.folder, dataset.photos, run.store(dataset)
            whole = pa.concat_tables(map(dataset.split, [split] if split else dataset.counts))
            self._table = without_images(whole, self._store.damaged)
        elif not Path(source).is_dir():
            raise UserError(f"The gallery {source} is neither a data set nor a folder of photos.")
        elif split:
            raise UserError(f"{source} is a folder of photos, and has no split {split!r}.")
        else:
            self._folder, self._photo_folder, self._table = Path(source), Path(source), None
        self.title = _printable(resolved(self._folder).name) + f" ({split})" * bool(split)
        self.left_out: list[str] = []  # A folder's photos that cannot be read.
        self._listing: PhotoFolder | None = None
        self._lock = threading.Lock()  # The page and the API share it.
        self.has_captions = self._table is not None
        self._rerankers = [Gallery(other, source, split) for other in rerank]
        for other in self._rerankers:
            if other._table != self._table:
                raise UserError(f"{self._folder} and {other._folder} hold other captions. Give one --gallery for both.")

    def search(
        self, text: str | Sequence[str] | None = None, image: Image | Sequence[Image] | None = None, top: int = 10
    ) -> Any:
        """Returns the `Results` for a sentence, which are photos, or for a photo, which are captions.

        A photo is a file, a Pillow image or its features. A folder has no captions, so there it finds similar photos,
        by the cosine of their encodings. Given a list of either, it returns a list.
        """
        if (text is None) == (image is None):
            raise UserError("Search with either a text or an image.")
        query = image if text is None else text
        if isinstance(query, list | tuple):
            return all_results(self.search_each(query, top, text is not None))
        return all_results(self.search_each([query], top, text is not None))[0]

    def search_each(self, queries: Sequence[Any], top: int, are_texts: bool) -> Iterator[Any]:
        """Yields each query's `Results` in turn, or the `UserError` that it met."""
        if top < 1:
            raise UserError(f"The number of results must be at least 1, not {top}.")
        for part in slices(queries, _QUERIES_AT_ONCE):
            with self._lock:
                self._refresh()
                found = self._photos_for(part, top) if are_texts else self._for_photos(part, top)
            yield from found

    def name_of(self, hit: Hit) -> str:
        """Returns the path of a hit's photo within the gallery, as text that can be shown."""
        return _printable(os.path.relpath(hit.image, self._photo_folder))

    def _refresh(self) -> None:
        """Only what is new is then encoded."""
        if self._listing and self._listing.has_changed():
            for gallery, name in itertools.product((self, *self._rerankers), ("_photos", "_photo_tiles")):
                vars(gallery).pop(name, None)

    def encode_photos(self) -> None:
        """Does now what the first search for photos would."""
        self._photo_tiles  # noqa: B018
        for other in self._rerankers:
            other._photos  # noqa: B018

    def locate(self, images: Sequence[str]) -> list[Photo | None]:
        """Returns the photos of hits. A data set's may be in a zip, or not at hand."""
        names = [os.path.relpath(image, self._photo_folder) for image in images]
        return list(map(locate_photos(self._photo_folder, names).get, names))

    def _photos_for(self, texts: Sequence[str], top: int) -> list[Results | UserError]:
        readings = list(map(self._reading, texts))
        good = [text for text, reading in zip(texts, readings, strict=True) if not isinstance(reading, UserError)]
        rows = iter(self._photo_scores(good, self._photo_tiles) if good else ())

        def results(text: str, reading: Reading) -> Results:
            def rescored(other: Gallery, rows: np.ndarray) -> np.ndarray:
                names, encodings = other._photos
                if len(names) != len(self._photos[0]):
                    raise UserError(f"{self._folder} changed while it was being read. Search again.")
                return other._photo_scores([text], other._spec.tiled(encodings[rows]))[0]

            hits = self._photo_hits(*self._ranked(next(rows), top, rescored))
            return Results(hits, reading.unknown_words, reading.dropped_words)

        pairs = zip(texts, readings, strict=True)
        return [reading if isinstance(reading, UserError) else results(text, reading) for text, reading in pairs]

    def _reading(self, text: str) -> Reading | UserError:
        try:
            reading = self._spec.reader.reading(text)
        except UserError as error:
            return error
        words = " ".join(reading.unknown_words)
        return (
            reading
            if reading.known
            else UserError(f"The model knows none of these words, so it cannot rank by them: {words}")
        )

    def _photo_scores(self, texts: Sequence[str], tiles: ImageTiles) -> np.ndarray:
        tokens = pad_rows(self._spec.reader.queries(texts), power_of_two(len(texts)))
        return np.vstack(list(self._spec.score_blocks(self.run.variables, tokens, tiles)))[: len(texts)]

    def _for_photos(self, images: Sequence[Image], top: int) -> list[Results | UserError]:
        def results(image: Image, features: np.ndarray) -> Results:
            if self._table is None:
                return Results(self._photos_like(features, top), [])
            return Results(self._captions_for(image, features, top), [])

        pairs = zip(images, self.run.features_of_each(images), strict=True)
        return [each if isinstance(each, UserError) else results(image, each) for image, each in pairs]

    def _photos_like(self, features: np.ndarray, top: int) -> list[Hit]:
        sides = self._photos[1], self._encoded(features)
        photos, query = (np.asarray(unit_length(self._spec.model.appearance(x))) for x in sides)
        return self._photo_hits(*_best(photos @ query[0], top))

    def _photo_hits(self, rows: np.ndarray, scores: np.ndarray) -> list[Hit]:
        return [Hit(score, str(self._photos[0][row])) for row, score in zip(rows, scores.tolist(), strict=True)]

    def _captions_for(self, image: Image, features: np.ndarray, top: int) -> list[Hit]:
        assert self._table is not None

        def rescored(other: Gallery, rows: np.ndarray) -> np.ndarray:
            return other._caption_scores(other.run.features(image)[0], rows)

        rows, scores = self._ranked(self._caption_scores(features), top, rescored)
        found = zip(scores.tolist(), self._table.take(rows).to_pylist(), strict=True)
        return [Hit(score, str(self._photo_folder / row["image"]), row["caption"]) for score, row in found]

    def _caption_scores(self, features: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        (distinct, texts), tiles = self._captions, self._spec.tiled(self._encoded(features))
        size = min(len(texts) if rows is None else len(rows), _CAPTIONS_AT_ONCE)
        if rows is not None:
            needed, distinct = np.unique(distinct[rows], return_inverse=True)
            texts = texts[needed]
        parts = slices(texts, size)
        return np.vstack([self._spec.scores(self.run.variables, part, tiles, size) for part in parts])[distinct, 0]

    def _encoded(self, features: np.ndarray) -> np.ndarray:
        return self._spec.encode_images(self.run.variables, [features[None]], 1)

    def _ranked(
        self, scores: np.ndarray, top: int, rescored: Callable[[Gallery, np.ndarray], np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the best rows and their scores. Any rerankers see at least as many candidates as are asked for."""
        if not self._rerankers:
            return _best(scores, top)
        candidates, _ = _best(scores, max(top, self._rerank_top))
        places, scores = _best(np.sum([rescored(other, candidates) for other in self._rerankers], axis=0), top)
        return candidates[places], scores

    @functools.cached_property
    def _photo_tiles(self) -> ImageTiles:
        return self._spec.tiled(self._photos[1])

    @functools.cached_property
    def _photos(self) -> tuple[Sequence[AnyPath], np.ndarray]:
        return self._photos_of_folder() if self._table is None else self._photos_of_dataset(self._table)

    def _photos_of_dataset(self, table: pa.Table) -> tuple[list[AnyPath], np.ndarray]:
        names, store = table["image"].unique().to_pylist(), self._store
        rows = self._spec.feature_rows(table, store)
        rows = rows[np.sort(np.unique(rows, return_index=True)[1])]

        def encode(items: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
            yield items, self._spec.encode_stored(self.run.variables, store, rows[items])

        _, encodings = self._cached("photos", [f"{name} {store.written_at}" for name in names], encode)
        return [self._photo_folder / name for name in names], encodings

    def _photos_of_folder(self) -> tuple[list[Path], np.ndarray]:
        self._listing = PhotoFolder(Path(self._folder))
        files = self._listing.files
        stamps = [str(file_stamp(file, str(file.relative_to(self._folder)))) for file in files]
        items, encodings = self._cached("photos", stamps, functools.partial(self._encode_files, files))
        unreadable = [*self._listing.unlisted, *(files[item] for item in np.setdiff1d(np.arange(len(files)), items))]
        self.left_out = [_printable(os.path.relpath(path, self._folder)) for path in unreadable]
        if unreadable:
            logger.warning("Left out photos that cannot be read (%d): %s", len(unreadable), first_few(unreadable))
        if not len(items):
            raise UserError(f"{self._folder} holds no photos that can be read, and is no data set.")
        return [files[item] for item in items], encodings

    def _encode_files(self, files: Sequence[Path], items: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        run, extractor = self.run, self.run.extractor
        size, photos = extractor.batch_size(len(items)), [files[item] for item in items]
        with tqdm(desc="encode", total=len(items), unit=" photos", leave=False, delay=1, disable=None) as bar:
            for batch, (features, errors) in zip(slices(items, size), extractor.of_readable(photos), strict=True):
                rounded = to_float16(features[run.config.feature_kind], [str(files[item]) for item in batch])
                read = [error is None for error in errors]
                yield batch[read], self._spec.encode_images(run.variables, [rounded], size)[read]
                bar.update(len(batch))

    @functools.cached_property
    def _captions(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns which distinct caption each one is, and the encodings of those."""
        assert self._table is not None
        tokens = self._spec.reader.read(self._table["caption"].to_pylist())
        tokens, distinct = np.unique(tokens, axis=0, return_inverse=True)

        def encode(items: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
            yield items, self._spec.encode_texts(self.run.variables, tokens[items])

        return distinct, self._cached("captions", [hashlib.sha256(row).hexdigest() for row in tokens], encode)[1]

    def _cached(self, side: str, stamps: list[str], encode: Callable) -> tuple[np.ndarray, np.ndarray]:
        name = hashlib.sha256(ascii([str(resolved(self._folder)), self._split]).encode()).hexdigest()[:16]
        weights = hashlib.sha256(describe(self._spec.origin).encode())  # They change as a run goes on training.
        for leaf in jax.tree.leaves(self.run.variables):
            weights.update(np.asarray(leaf).tobytes())
        prefix = weights.hexdigest()
        # An export is for publishing, and these tell of the user's own photos.
        home = user_cache() if is_export(self.run.folder) else self.run.folder
        file = home / "galleries" / f"{name}-{side}.safetensors"
        return cached_encodings(file, [prefix + stamp for stamp in stamps], encode)


def _printable(name: str) -> str:
    """A name that is not UTF-8 shows its bytes."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _best(scores: np.ndarray, top: int) -> tuple[np.ndarray, np.ndarray]:
    rows = np.argsort(-scores, kind="stable")[:top]
    return rows, scores[rows]
