"""Reading and writing so that a failure names its file and harms nothing that was there."""

import contextlib
import io
import json
import logging
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import chardet
import filelock
from etils import epath

from mutan_jax.errors import UserError

logger = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]
type AnyPath = Path | epath.Path  # A `Path` is local; the other is in a bucket.
Zipped = zipfile.Path

_ENCODINGS = chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_MAC  # Those that spreadsheets save in.
PHOTO_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff")


def as_path(place: PathLike) -> AnyPath:
    return epath.Path(place) if "://" in os.fspath(place) else Path(place)


def without_paths(values: Mapping[str, Any]) -> dict[str, Any]:
    """Cuts each value that is a path down to its last name, for a file that others will see."""

    def is_path(value: Any) -> bool:
        first, slash, _ = value.partition("/") if isinstance(value, str) else ("", "", "")
        return bool(slash) and (first.startswith("~") or first.endswith(":") or os.access(first or "/", os.F_OK))

    return {key: Path(value).name if is_path(value) else value for key, value in values.items()}


@contextlib.contextmanager
def writing(path: AnyPath, *library_errors: type[Exception]) -> Iterator[None]:
    """Adds the path to a failure to write: the system's own error for a full disk has none."""
    failures: tuple[type[Exception], ...] = (OSError, *library_errors)
    try:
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


def read_bytes(path: AnyPath | Zipped) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}") from error
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise UserError(f"{path} is damaged: {error}") from error


def read_json(path: AnyPath | Zipped, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    try:
        return json.loads(read_bytes(path), object_hook=object_hook)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON, or is cut short: {error}") from error


def read_text(path: Path, encoding: str | None = None) -> str:
    """Returns a file's text, with any line ends as newlines."""
    content = read_bytes(path)
    # Not charset-normalizer, which takes some valid UTF-8, and some English in Windows-1252, for other code pages.
    found = encoding or chardet.detect(content, encoding_era=_ENCODINGS, max_bytes=len(content) + 1)["encoding"]
    if found is None:
        raise UserError(f"{path} is not a text file.")
    try:
        text = io.TextIOWrapper(io.BytesIO(content), found).read().removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise UserError(f"{path} is damaged, cut short or not in the encoding {found}: {error}") from error
    if not encoding and not found.lower().startswith("utf") and (letter := re.search(r"[^\0-\x7f]", text)):
        sample = re.findall(r".{0,20}[^\0-\x7f].{0,20}", text[max(0, letter.start() - 20) : letter.end() + 40])[0]
        advice = "If that is garbled, save the file as UTF-8, or give a table's --encoding."
        logger.warning("%s seems to be in %s, and then holds %r. %s", path, found, sample, advice)
    return text


def read_lines(path: Path) -> list[tuple[int, str]]:
    return numbered_lines(read_text(path))


def numbered_lines(text: str) -> list[tuple[int, str]]:
    """Returns the number and the trimmed text of each line that is not blank."""
    return [(number, line.strip()) for number, line in enumerate(text.split("\n"), start=1) if line.strip()]


def zipped_files(archive: Path) -> list[Zipped]:
    try:
        root = zipfile.Path(archive)
    except zipfile.BadZipFile as error:
        raise UserError(f"{archive} is no zip file, or is cut short.") from error
    return [root / member.filename for member in root.root.infolist() if not member.is_dir()]


def photos_among(paths: Iterable[Path]) -> list[Path]:
    """Hidden files are no photos, whatever their suffix: macOS puts a `._NAME` beside each file that it copies."""
    return sorted(path for path in paths if path.suffix.lower() in PHOTO_SUFFIXES and not path.name.startswith("."))


def photos_under(folder: Path, depth: int = 3) -> list[str]:
    """Names the photos in a folder, and up to `depth` folders down."""
    paths = (path for level in range(depth + 1) for path in folder.glob("[!.]*/" * level + "*.*"))
    return [path.relative_to(folder).as_posix() for path in photos_among(paths)]


@contextlib.contextmanager
def reading_manifest(path: AnyPath, newest_format: int, advice: str) -> Iterator[dict[str, Any]]:
    """Reads the file that describes one of our folders, for a block that picks out its fields."""
    manifest = read_json(path)
    if not isinstance(manifest, dict) or not isinstance(manifest.get("format"), int):
        raise UserError(f"{path} was not written by mutan-jax: it has no format version.")
    if manifest["format"] > newest_format:
        raise UserError(
            f"{path} has format {manifest['format']}, and this release reads up to {newest_format}. Upgrade mutan-jax."
        )
    with fields_of(path, advice):
        yield manifest


@contextlib.contextmanager
def fields_of(path: AnyPath, advice: str) -> Iterator[None]:
    """Turns a failure to find a field in one of our JSON files into a message."""
    try:
        yield
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        cause = f"it lacks the key {error}" if isinstance(error, KeyError) else error
        raise UserError(f"{path} is damaged: {cause}. {advice}") from error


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
