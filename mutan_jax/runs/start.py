"""The variables that training starts from: random, but for what is fitted to the training split or read in."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from flax import traverse_util
from jaxtyping import Array, Key

from mutan_jax.errors import UserError
from mutan_jax.features.source import Features
from mutan_jax.features.store import is_list_of_regions
from mutan_jax.models import Normalization
from mutan_jax.models.hubness import filled_bank
from mutan_jax.parallel.devices import slices
from mutan_jax.runs.spec import Inputs, Spec
from mutan_jax.runs.transfer import Parent, transferred, word_table
from mutan_jax.text import learnt_vectors
from mutan_jax.text.published_vectors import read_vectors
from mutan_jax.text.skip_thoughts import SkipThoughts
from mutan_jax.text.vocabulary import UNKNOWN_WORD, Splitter, Vocabulary, common_words, fitting_max_words
from mutan_jax.training.config import Config
from mutan_jax.training.step import Variables

logger = logging.getLogger(__name__)

_VECTORS_FOR_STATISTICS, _TEXTS_FOR_STATISTICS = 100_000, 512
_TEXTS_FOR_LENGTHS = 20_000


def starting_vocabulary(
    config: Config, sentences: Iterable[str], answers: list[str], parent: Parent | None
) -> Vocabulary:
    splitter = parent.spec.vocabulary.splitter if parent else "icu"
    return Vocabulary(_starting_words(config, sentences, parent, splitter), answers, splitter)


def with_fitting_max_words(config: Config, vocabulary: Vocabulary, sentences: Sequence[str]) -> Config:
    if not config.text.max_words_grows or config.tower():
        return config
    sample = sentences[:: max(1, len(sentences) // _TEXTS_FOR_LENGTHS)]
    max_words = fitting_max_words([len(vocabulary.words_of(each)) for each in sample], config.text.max_words)
    if max_words > config.text.max_words:
        logger.info("Many texts have over %d words, so text.max_words is %d", config.text.max_words, max_words)
    return config.override({"text.max_words": max_words})


def _starting_words(config: Config, sentences: Iterable[str], parent: Parent | None, splitter: Splitter) -> list[str]:
    """An earlier run's words all stay. As in the paper, those that skip-thoughts lacks are one unknown word."""
    if config.tower():
        return [UNKNOWN_WORD]
    words = common_words(sentences, config.text.min_word_count, splitter)
    if parent:
        return list(dict.fromkeys([*parent.spec.vocabulary.words, *words]))
    if not config.text.skip_thoughts:
        return words
    if not config.encoder or config.encoder.kind != "gru":
        raise UserError("text.skip_thoughts starts a GRU, and this model has none.")
    if config.text.vectors != "random":
        raise UserError("text.skip_thoughts and text.vectors both start the word vectors. Give only one.")
    published = SkipThoughts(config.text.skip_thoughts)
    published.require_sizes(config.encoder.embedding_size, config.encoder.size)
    return [word for word in words if word in published.rows]


def starting_variables(spec: Spec, train: Inputs, key: Key[Array, ""], parent: Parent | None = None) -> Variables:
    variables = spec.with_published(dict(spec.compiled_init(key)))
    if parent and not parent.spec.config.is_part_of(spec.config):
        return transferred(parent, spec, variables)
    variables = _fitted(variables, spec, train)
    return transferred(parent, spec, variables) if parent else variables


def _fitted(variables: Variables, spec: Spec, train: Inputs) -> Variables:
    config, constants = spec.config, variables.get("constants", {})
    if "normalization" in constants:
        images = np.unique(train.feature_rows)
        count = len(images) * np.prod(train.store.shape[:-1], dtype=int)
        sample = images[:: max(1, count // _VECTORS_FOR_STATISTICS)]
        vectors = (np.concatenate(list(map(_present, batch))) for batch in _batches(train.store, sample))
        constants["normalization"] = Normalization(config.features.sqrt).fit(vectors)
    if spec.tower:
        if "normalization" in constants.get("encoder", {}):
            constants["encoder"]["normalization"] = Normalization().fit(_embeddings(spec, train.tokens))
        _fill_banks(constants.get("cosine", {}), spec, train)
        return variables
    if config.text.skip_thoughts:
        variables["params"]["encoder"] = SkipThoughts(config.text.skip_thoughts).encoder(spec.vocabulary.words)
    if config.text.vectors != "random":
        arrays, path = traverse_util.flatten_dict(variables, sep="/"), word_table(spec)
        arrays[path] = _with_vectors(np.array(arrays[path]), spec, train)
        return traverse_util.unflatten_dict(arrays, sep="/")
    return variables


def _embeddings(spec: Spec, tokens: np.ndarray) -> Iterator[np.ndarray]:
    """Yields a tower's embeddings of the training texts: of some, where they are not at hand."""
    if spec.tower and spec.config.runs_tower:
        return (part for _, part in spec.tower.embed(tokens[:: max(1, len(tokens) // _TEXTS_FOR_STATISTICS)]))
    return slices(tokens, 4096)


def _fill_banks(cosine: dict[str, Any], spec: Spec, train: Inputs) -> None:
    if "among_captions" in cosine:
        bank = cosine["among_captions"]["bank"]
        embeddings = _embeddings(spec, _spread(train.tokens, len(bank)))
        cosine["among_captions"] = filled_bank(bank, np.concatenate(list(embeddings)))
    if "among_images" in cosine:
        bank = cosine["among_images"]["bank"]
        pooled = train.store.gather(_spread(np.unique(train.feature_rows), len(bank)))
        cosine["among_images"] = filled_bank(bank, pooled)


def _spread(rows: np.ndarray, most: int) -> np.ndarray:
    return rows[np.linspace(0, len(rows), min(most, len(rows)), endpoint=False, dtype=int)]


def _with_vectors(table: np.ndarray, spec: Spec, train: Inputs) -> np.ndarray:
    """Words without a vector, and entries past a vector's end, stay random, at the scale of the vectors."""
    source, ids, size = spec.config.text.vectors, spec.vocabulary.word_ids, table.shape[1]
    if source in learnt_vectors.SOURCES:
        vectors = _learnt(source, train, spec.config.features.sqrt, size)
        rows, vectors = np.arange(len(vectors)), vectors * table.std() / (vectors.std() or 1)
    else:
        found = read_vectors(source, [word for word in ids if word != UNKNOWN_WORD])
        logger.info("%s has vectors for %s of %s words", source, f"{len(found):,}", f"{len(ids) - 1:,}")
        rows, vectors = np.array([ids[word] for word in found]), np.stack(list(found.values()))
        if vectors.shape[1] > size:
            logger.info("Reducing them from %d entries to their %d principal components", vectors.shape[1], size)
            vectors = learnt_vectors.principal_components(vectors, size)
    table *= (vectors.std() or table.std()) / table.std()
    table[rows, : vectors.shape[1]] = vectors
    return table


def _learnt(source: str, train: Inputs, sqrt: bool, size: int) -> np.ndarray:
    images, owners = np.unique(train.feature_rows, return_inverse=True)
    if source == "cooccurrence":
        return learnt_vectors.from_cooccurrence(train.tokens, owners, size)
    pooled = [
        np.stack([_present(image).mean(axis=0, dtype=np.float32) for image in batch])
        for batch in _batches(train.store, images)
    ]
    features = np.asarray(Normalization(sqrt).apply({}, np.concatenate(pooled)))
    return learnt_vectors.from_cca(train.tokens, owners, features, size)


def _present(image: np.ndarray) -> np.ndarray:
    """Returns one image's vectors, without any padding."""
    return (
        image[image.any(axis=1)]
        if is_list_of_regions(image.shape) and image.any()
        else image.reshape(-1, image.shape[-1])
    )


def _batches(store: Features, rows: np.ndarray) -> Iterator[np.ndarray]:
    return map(store.gather, slices(rows, 64))
