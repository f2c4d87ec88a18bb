"""Reading the tensors that `torch.save` wrote, in either of its formats."""

import contextlib
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from mutan_jax.aliases import Tensors
from mutan_jax.storage.safe_pickle import Unpickler, reading

_MAGIC = 0x1950A86A20F9469CFC6C
_TYPES = {"Float": "<f4", "Double": "<f8", "Half": "<f2", "Long": "<i8"}


class _Tensor(NamedTuple):
    storage: tuple[str, int]  # Its key, and where a view of it starts.
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


_STAND_INS: dict[str, Callable[..., Any]] = {
    "torch._utils._rebuild_tensor": _Tensor,
    "torch._utils._rebuild_tensor_v2": lambda *arguments: _Tensor(*arguments[:4]),
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
} | {
    f"{module}.{name}Storage": lambda code=code: np.dtype(code)
    for module in ("torch", "torch.cuda")
    for name, code in _TYPES.items()
}


class _TorchUnpickler(Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, _STAND_INS)
        self.types: dict[str, np.dtype] = {}

    def persistent_load(self, reference: Any) -> tuple[str, int]:
        _, kind, key, _, _, *view = reference
        self.types[key] = kind()
        return key, view[0][1] if view and view[0] else 0


def read_state_dict(path: Path) -> Tensors:
    with reading(path) as file:
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        state, storages = _read_zip(file) if is_zip else _read_stream(file)
        if not isinstance(state, Mapping) or not all(isinstance(value, _Tensor) for value in state.values()):
            raise ValueError("it is no bare state dict. The weights are in the file whose name ends in _model.pth.tar")
        return {key.removeprefix("module."): _array(tensor, storages) for key, tensor in state.items()}


def _read_stream(file: IO[bytes]) -> tuple[Any, Tensors]:
    """Before PyTorch 1.6: three pickles of header, the object, the storages' keys, and then each storage."""
    magic = None
    with contextlib.suppress(Exception):
        magic = Unpickler(file).load()
    if magic != _MAGIC:
        raise ValueError("it was not written by torch.save")
    for _ in ("protocol", "system"):
        Unpickler(file).load()
    unpickler, storages = _TorchUnpickler(file), {}
    state = unpickler.load()
    for key in Unpickler(file).load():
        header = file.read(8)
        count = int.from_bytes(header, "little")
        storages[key] = np.fromfile(file, unpickler.types[key], count)
        if len(header) < 8 or len(storages[key]) < count:
            raise EOFError
    return state, storages


def _read_zip(file: IO[bytes]) -> tuple[Any, Tensors]:
    with zipfile.ZipFile(file) as archive:
        root = archive.namelist()[0].partition("/")[0]
        unpickler = _TorchUnpickler(archive.open(f"{root}/data.pkl"))
        state = unpickler.load()
        return state, {key: np.frombuffer(archive.read(f"{root}/data/{key}"), t) for key, t in unpickler.types.items()}


def _array(tensor: _Tensor, storages: Tensors) -> np.ndarray:
    """NumPy checks that the view lies within its storage."""
    storage = storages[tensor.storage[0]]
    if np.prod(tensor.shape, dtype=float) > storage.size:
        raise ValueError(f"a tensor of shape {tensor.shape} has only {storage.size:,} values")
    offset, *strides = (n * storage.itemsize for n in (tensor.storage[1] + tensor.offset, *tensor.strides))
    return np.ndarray(tensor.shape, storage.dtype, storage, offset, strides).astype(np.float32)
