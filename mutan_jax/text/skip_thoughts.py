"""The published files of uni-skip (Kiros et al., 2015), as the parameters of a `GruEncoder`."""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mutan_jax.errors import UserError
from mutan_jax.storage.safe_pickle import read_object_array, reading
from mutan_jax.text.vocabulary import UNKNOWN_WORD

_DICTIONARY, _TABLE, _WEIGHTS = "dictionary.txt", "utable.npy", "uni_skip.npz"


class SkipThoughts:
    def __init__(self, folder: str) -> None:
        self._folder = Path(folder).expanduser()
        if missing := [name for name in (_DICTIONARY, _TABLE, _WEIGHTS) if not (self._folder / name).is_file()]:
            raise UserError(f"{folder}, which text.skip_thoughts names, has no {' and no '.join(missing)}.")

    @functools.cached_property
    def rows(self) -> dict[str, int]:
        """Line i names row i, so no line may be skipped or cut at anything but a newline. A later duplicate wins."""
        lines = (self._folder / _DICTIONARY).read_bytes().decode("utf-8-sig", "replace").rstrip().split("\n")
        rows = {line.strip(): row for row, line in enumerate(lines)}
        if UNKNOWN_WORD not in rows:
            raise UserError(f"{self._folder / _DICTIONARY} has no line {UNKNOWN_WORD}, so it is not skip-thoughts'.")
        return rows

    def require_sizes(self, embedding_size: int, size: int) -> None:
        with reading(self._folder / _WEIGHTS) as file, np.load(file) as weights:
            found = weights["encoder_Wx"].shape
        if found != (embedding_size, size):
            keys = f"model.encoder.embedding_size={found[0]} and model.encoder.size={found[1]}"
            raise UserError(f"{self._folder / _WEIGHTS} needs {keys}, not {embedding_size} and {size}.")

    def encoder(self, words: Sequence[str]) -> dict[str, np.ndarray]:
        with reading(self._folder / _WEIGHTS) as file, np.load(file) as weights:
            params = {}
            for name, letter in {"input": "W", "state": "U", "bias": "b"}.items():
                params[f"reset_{name}"], params[f"update_{name}"] = np.split(weights[f"encoder_{letter}"], 2, axis=-1)
                params[f"candidate_{name}"] = weights[f"encoder_{letter}x"]
        table, lines = read_object_array(self._folder / _TABLE), max(self.rows.values()) + 1
        with reading(self._folder / _TABLE):
            if len(table) != lines:
                raise ValueError(f"it has {len(table):,} rows, and {_DICTIONARY} has {lines:,} lines")
            vectors = np.stack(
                [table[self.rows.get(word, self.rows[UNKNOWN_WORD])].numbers().ravel() for word in words]
            )
        params["embedding"] = np.pad(vectors, [(1, 0), (0, 0)])
        return {name: array.astype(np.float32) for name, array in params.items()}
