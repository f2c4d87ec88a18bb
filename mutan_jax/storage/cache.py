"""Encodings that are computed once and cached in a file, so that a later call only adds what is new."""

import contextlib
import hashlib
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import filelock
import numpy as np
import platformdirs
import safetensors.numpy

from mutan_jax.errors import UserError
from mutan_jax.storage.paths import AnyPath
from mutan_jax.storage.writing import write_atomically, writing

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_SAVES = 120

type Part = tuple[np.ndarray, np.ndarray]  # The numbers or ids of some items, and their encodings.


def user_cache() -> Path:
    return platformdirs.user_cache_path("mutan-jax")


def cached_encodings(
    file: AnyPath, stamps: Sequence[str], encode: Callable[[np.ndarray], Iterator[Part]], keep_others: bool = False
) -> Part:
    """Returns the numbers of the items that have an encoding, and those encodings.

    Args:
        file: where they are kept. It is only a cache: a damaged one is made anew.
        stamps: for each item, all that its encoding depends on. No two are the same.
        encode: takes the numbers of the items that are not in the file. Yields some of those with their encodings.
        keep_others: keep what the file holds of other items, for other callers. It must then be on a disk.
    """
    digests = (hashlib.blake2b(stamp.encode(errors="surrogatepass"), digest_size=8).digest() for stamp in stamps)
    ids = np.frombuffer(b"".join(digests), np.uint64)
    earlier_ids, earlier = _read(file)
    _, items, rows = np.intersect1d(ids, earlier_ids, return_indices=True)
    parts = [(items, earlier[rows])]

    def save() -> None:
        numbers, encodings = _joined(parts)
        try:
            _write(file, (ids[numbers], encodings), keep_others)
        except UserError as error:
            logger.warning("%s. This will be encoded again next time.", error)

    saved_parts, saved_at = len(parts), time.monotonic()
    missing = np.setdiff1d(np.arange(len(ids)), items)
    try:
        for part in encode(missing) if len(missing) else ():
            parts.append(part)
            if time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:
                save()
                saved_parts, saved_at = len(parts), time.monotonic()
    finally:  # An interruption loses nothing either.
        if len(parts) > saved_parts:
            save()
    return _joined(parts)


def _joined(parts: Sequence[Part]) -> Part:
    """Orders them by number, and keeps the first of each."""
    filled = [part for part in parts if len(part[0])] or parts[:1]
    numbers, encodings = (np.concatenate(column) for column in zip(*filled, strict=True))
    numbers, firsts = np.unique(numbers, return_index=True)
    return numbers, encodings[firsts]


def _read(file: AnyPath) -> Part:
    try:
        stored = safetensors.numpy.load(file.read_bytes())
        if len(stored["ids"]) == len(stored["encodings"]):
            return stored["ids"], stored["encodings"]
    except OSError, KeyError, TypeError, safetensors.SafetensorError:
        pass
    return np.zeros(0, np.uint64), np.zeros(0)


def _write(file: AnyPath, part: Part, keep_others: bool) -> None:
    with writing(file), filelock.FileLock(f"{file}.lock") if keep_others else contextlib.nullcontext():
        ids, encodings = _joined([_read(file), part]) if keep_others else part
        write_atomically(file, safetensors.numpy.save({"ids": ids, "encodings": encodings}))
