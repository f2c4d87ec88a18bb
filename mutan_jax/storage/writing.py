"""Writing so that a failure names its file and harms nothing that was there."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from mutan_jax.errors import UserError
from mutan_jax.storage.buckets import bucket_errors
from mutan_jax.storage.paths import AnyPath


@contextlib.contextmanager
def writing(path: AnyPath, *library_errors: type[Exception]) -> Iterator[None]:
    """Adds the path to a failure to write: the system's own error for a full disk has none."""
    failures: tuple[type[Exception], ...] = (OSError, *library_errors)
    try:
        with bucket_errors():
            yield
    except failures as error:
        raise UserError(f"Cannot write {path}: {getattr(error, 'strerror', None) or error}") from error


def write_atomically(path: AnyPath, content: bytes) -> None:
    """Leaves either the whole new file or the old one."""
    with writing(path):
        # A bucket shows a file only once it is whole. A pipe or a device is written to, never replaced.
        if not isinstance(path, Path) or (path.exists() and not path.is_file()):
            path.write_bytes(content)
            return
        path = path.resolve()
        draft = path.with_name(f".{path.name}.partial")
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def write_json(path: AnyPath, value: Any, indent: int | None = 1) -> None:
    write_atomically(path, (json.dumps(value, indent=indent) + "\n").encode())


def remove(path: AnyPath) -> None:
    if not path.is_dir():
        path.unlink()
    elif isinstance(path, Path):
        shutil.rmtree(path)
    else:
        path.rmtree()


@contextlib.contextmanager
def sole_writer(folder: AnyPath) -> Iterator[None]:
    """Creates a folder and keeps other processes from writing it. The lock ends with the process, however it dies."""
    if not isinstance(folder, Path):  # A bucket has no such locks.
        yield
        return
    lock = filelock.FileLock(folder / ".lock", blocking=False)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise UserError(f"Another process is writing {folder}. Wait for it, or stop it.") from None
    try:
        yield
    finally:
        lock.release()
