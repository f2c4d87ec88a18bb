"""Reading other people's word vectors: a GloVe or word2vec file, or the input table of a text model."""

import gzip
import io
import itertools
import re
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import safetensors
import tokenizers

from mutan_jax.aliases import Tensors
from mutan_jax.errors import UserError
from mutan_jax.storage.hub import TOKENIZER, WEIGHTS, model_folder
from mutan_jax.storage.paths import AnyPath
from mutan_jax.text.tokenizer import split_words

_FILE_SUFFIXES = (".txt", ".vec", ".bin", ".gz", ".zip")
_INPUT_TABLE = re.compile(
    r"(^|\.)(word_embeddings|wte|shared|embed_tokens|embed_in|token_embedding|embedding)\.weight$"
)
_HEADER = re.compile(r"(\d+)\s+(\d+)")
_STRAY_NUMBER = re.compile(r" -?\d+(\.\d+)?$")
_MAX_WORD_BYTES = 1000


def read_vectors(source: str, words: Collection[str]) -> Tensors:
    """Returns the vectors of those of `words` that a file, a model's folder or a model on the hub has."""
    path = Path(source).expanduser()
    if path.is_file() or (path.suffix in _FILE_SUFFIXES and not path.is_dir()):
        vectors = _from_file(path, set(words))
    else:
        vectors = _from_model(model_folder("text model", str(path), (WEIGHTS, TOKENIZER)), list(words))
    if not vectors:
        raise UserError(f"{source} has a vector for none of the {len(words):,} words of the training split.")
    if broken := [word for word, vector in vectors.items() if not np.isfinite(vector).all()]:
        raise UserError(f"The vector of {broken[0]!r} in {source} is not finite.")
    return vectors


def _from_file(path: Path, wanted: set[str]) -> Tensors:
    """Streams the file, which may be gigabytes. "Paris" or "don't" stands in only where "paris" or "dont" is absent."""
    if path.suffix == ".zip":
        raise UserError(f"{path} is an archive. Unzip it, and give one of its files.")
    exact: Tensors = {}
    similar: Tensors = {}
    is_binary = path.name.removesuffix(".gz").endswith(".bin")
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            for place, spelling, numbers in _binary_rows(file) if is_binary else _text_rows(file):
                word = " ".join(split_words(spelling))
                found = exact if word == spelling else similar
                if word in wanted and word not in found:
                    try:
                        found[word] = np.array(numbers, np.float32)
                    except ValueError as error:
                        raise ValueError(f"{place}: {error}") from error
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise UserError(f"Cannot read the word vectors {path}: {getattr(error, 'strerror', None) or error}") from error
    return similar | exact


def _text_rows(file: io.BufferedIOBase) -> Iterator[tuple[str, str, list[str]]]:
    """GloVe has a word and its numbers on each line. word2vec and fastText add a first line of two counts."""
    text = io.TextIOWrapper(file, "utf-8-sig", errors="replace")  # type: ignore[type-var]
    lines = ((number, line) for number, line in enumerate(text, start=1) if line.strip())
    first = next(lines, (1, ""))
    header = _HEADER.fullmatch(first[1].strip())
    size = int(header[2]) if header else len(first[1].split()) - 1
    if size < 1:
        raise ValueError(f"line {first[0]}: expected a word and its numbers, with spaces between")
    count = 0
    for number, line in lines if header else itertools.chain([first], lines):
        cells = line.rsplit(maxsplit=size)  # From the right, as some of GloVe's words hold spaces.
        count += 1
        if len(cells) == size and line[0].isspace():  # The word is itself a kind of space.
            continue
        if len(cells) <= size or _STRAY_NUMBER.search(cells[0]):
            raise ValueError(f"line {number}: expected a word and {size} numbers")
        yield f"line {number}", cells[0], cells[1:]
    if header and count < int(header[1]):
        raise ValueError(f"it is cut short, at {count:,} of {int(header[1]):,} words")


def _binary_rows(file: io.BufferedIOBase) -> Iterator[tuple[str, str, np.ndarray]]:
    """After a line of two counts, word2vec writes each word, a space, and its numbers in float32."""
    header = _HEADER.fullmatch(file.readline(100).decode(errors="replace").strip())
    if not header:
        raise ValueError("it does not start as a word2vec file does, with two counts")
    count, size = map(int, header.groups())
    for index in range(count):
        word = b"".join(itertools.islice(iter(lambda: file.read(1), b" "), _MAX_WORD_BYTES))
        numbers = file.read(4 * size)
        if len(numbers) < 4 * size:
            raise ValueError(f"it is cut short, at {index:,} of {count:,} words")
        yield f"word {index + 1}", word.decode(errors="replace").strip(), np.frombuffer(numbers, "<f4")


def _from_model(folder: AnyPath, words: list[str]) -> Tensors:
    """A word that the model's tokenizer cuts into pieces gets their mean."""
    try:
        tokenizer = tokenizers.Tokenizer.from_file(str(folder / TOKENIZER)).compile()
        with safetensors.safe_open(folder / WEIGHTS, "flax") as tensors:  # NumPy alone has no bfloat16.
            name = next(filter(_INPUT_TABLE.search, tensors.keys()), None)
            table = None if name is None else np.asarray(tensors.get_tensor(name), np.float32)
    except Exception as error:  # The tokenizers library raises nothing narrower.
        raise UserError(f"Cannot read {WEIGHTS} and {TOKENIZER} in {folder}: {error}") from error
    if table is None:
        raise UserError(f"{folder / WEIGHTS} has no input table under a name that we know, such as word_embeddings.")
    special = {index for index, token in tokenizer.added_tokens.items() if token.special}
    # With a space before it, as within a sentence: GPT-2 and RoBERTa have other pieces for a text's first word.
    pieces = (tokenizer.encode(f" {word}", add_special_tokens=False, padding=None).ids for word in words)
    return {
        word: table[ids].mean(axis=0)
        for word, ids in zip(words, pieces, strict=True)
        if ids and special.isdisjoint(ids)
    }
