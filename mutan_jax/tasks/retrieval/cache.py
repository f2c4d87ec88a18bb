"""Encodings that are computed once and cached in a file, so that a later search only adds what is new."""

import hashlib
import logging
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import safetensors.numpy

from mutan_jax.errors import UserError
from mutan_jax.storage.paths import AnyPath
from mutan_jax.storage.writing import write_atomically

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_SAVES = 300


def cached_encodings(
    file: AnyPath, stamps: Sequence[str], encode: Callable[[np.ndarray], Iterator[tuple[np.ndarray, np.ndarray]]]
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the numbers of the items that have an encoding, and those encodings.

    Args:
        file: where they are kept. It is only a cache: a damaged one is made anew.
        stamps: for each item, all that its encoding depends on.
        encode: takes the numbers of the items that are not in the file. Yields some of those with their encodings.
    """
    digests = (hashlib.blake2b(stamp.encode(errors="surrogatepass"), digest_size=8).digest() for stamp in stamps)
    ids = np.frombuffer(b"".join(digests), np.uint64)
    parts = []
    try:
        earlier = safetensors.numpy.load(file.read_bytes())
        _, items, rows = np.intersect1d(ids, earlier["ids"], return_indices=True)
        parts.append((items, earlier["encodings"][rows]))
    except OSError, KeyError, IndexError, safetensors.SafetensorError:
        items = np.zeros(0, int)

    def joined() -> tuple[np.ndarray, np.ndarray]:
        filled = [part for part in parts if len(part[0])] or [(items, np.zeros(0))]
        numbers, encodings = (np.concatenate(column) for column in zip(*filled, strict=True))
        return np.sort(numbers), encodings[numbers.argsort()]

    def save() -> None:
        numbers, encodings = joined()
        try:
            write_atomically(file, safetensors.numpy.save({"ids": ids[numbers], "encodings": encodings}))
        except UserError as error:
            logger.warning("%s. The next search will encode this gallery again.", error)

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
    return joined()
