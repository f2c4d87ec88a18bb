"""A published model's folder, in the layout of `transformers` and `sentence-transformers`. Nothing in it is run."""

import contextlib
import functools
import hashlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import safetensors

from mutan_jax.aliases import Origin, Tensors
from mutan_jax.errors import UserError, first_few
from mutan_jax.storage.hub import CONFIG, TOKENIZER, WEIGHTS, model_folder
from mutan_jax.storage.paths import AnyPath, as_path, without_paths
from mutan_jax.storage.reading import read_bytes, read_json
from mutan_jax.storage.writing import write_atomically, write_json

PREPROCESSOR, TOKENIZER_CONFIG = "preprocessor_config.json", "tokenizer_config.json"
MODULES, POOLING, SENTENCE_CONFIG = "modules.json", "1_Pooling/config.json", "sentence_bert_config.json"
_INDEX = "model.safetensors.index.json"
_SETTINGS = CONFIG, PREPROCESSOR, TOKENIZER_CONFIG, MODULES, POOLING, SENTENCE_CONFIG, _INDEX
FILES = *_SETTINGS, TOKENIZER, WEIGHTS, "model-*-of-*.safetensors"
_FLOATS: dict[str, Any] = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}


class Pretrained:
    """Is a folder, or a model on the Hugging Face hub. `role` is the key of its name in an origin."""

    def __init__(self, role: str, name: str, revision: str | None = None) -> None:
        self.folder = model_folder(role, name, FILES, revision)
        is_local = as_path(name).is_dir()
        self.place: Origin = {role: str(self.folder)} if is_local else {role: name, "revision": self.folder.name}
        self.config: dict[str, Any] = self.settings(CONFIG, {})

    def settings(self, file: str, default: Any) -> Any:
        """Returns the content of one of its JSON files."""
        content = read_json(self.folder / file) if (self.folder / file).exists() else default
        if not isinstance(content, type(default)):
            raise UserError(f"{self.folder / file} should hold a {type(default).__name__}.")
        return content

    def weights(self) -> tuple[Tensors, str]:
        """Returns its tensors of real numbers, and the digest of their files."""
        try:
            return _read_weights(*((file, _stamp(file)) for file in self._weight_files))
        except (OSError, safetensors.SafetensorError) as error:
            raise UserError(f"Cannot read the weights {first_few(self._weight_files)}: {error}") from error

    @contextlib.contextmanager
    def read_as(self, kind: str) -> Iterator[None]:
        """Turns a lack of a tensor or a setting into a message."""
        try:
            yield
        except (KeyError, TypeError, ValueError, UserError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise UserError(f"{self.folder} is no {kind} that we can read: {cause}") from error

    def copy_to(self, folder: AnyPath) -> None:
        """Leaves out any path of the machine that saved it."""
        for name in _SETTINGS:
            if (self.folder / name).exists():
                content = read_json(self.folder / name)
                write_json(folder / name, without_paths(content) if isinstance(content, dict) else content)
        for file in [*self._weight_files, *self.folder.glob(TOKENIZER)]:
            write_atomically(folder / file.name, read_bytes(file))

    @functools.cached_property
    def _weight_files(self) -> list[AnyPath]:
        names = sorted(set(self.settings(_INDEX, {}).get("weight_map", {}).values())) or [WEIGHTS]
        return [self.folder / name.rpartition("/")[2] for name in names]


def settings_digest(*settings: Any) -> str:
    """Stands for all besides the weights that decides a tower's outputs."""
    return hashlib.sha256(ascii(settings).encode()).hexdigest()[:12]


@functools.lru_cache(maxsize=1)
def _read_weights(*stamped: tuple[AnyPath, object]) -> tuple[Tensors, str]:
    """A pair of towers shares its files, so the last that were read are kept."""
    tensors: Tensors = {}
    digest = hashlib.sha256()
    with ThreadPoolExecutor(1) as beside:
        for file, _ in stamped:
            beside.submit(digest.update, content := file.read_bytes())
            stored = safetensors.deserialize(content)
            tensors |= {name: _array(**tensor) for name, tensor in stored if tensor["dtype"] in _FLOATS}
    return tensors, digest.hexdigest()


def _stamp(file: AnyPath) -> object:
    """Changes with a local file. One in a bucket is read each time."""
    return (file.stat().st_size, file.stat().st_ctime_ns) if isinstance(file, Path) else object()


def _array(data: bytes, dtype: str, shape: list[int]) -> np.ndarray:
    return np.frombuffer(data, _FLOATS[dtype]).reshape(shape)
