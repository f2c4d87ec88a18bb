"""Reading so that a failure names its file."""

import contextlib
import io
import json
import logging
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import chardet

from mutan_jax.errors import UserError
from mutan_jax.storage.buckets import bucket_errors
from mutan_jax.storage.paths import AnyPath, Zipped

logger = logging.getLogger(__name__)

# Those that spreadsheets save in. Any further one for Latin letters, such as DOS's 850, is also guessed for English.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *(f"cp{page}" for page in (866, 874, 932, 949, *range(1250, 1259))),
    *("gb18030", "big5hkscs", "euc_jis_2004", "iso8859-2", "koi8-r", "koi8-u"),
    *("mac-roman", "mac-cyrillic", "mac-greek"),
)


def read_bytes(path: AnyPath | Zipped) -> bytes:
    try:
        with bucket_errors():
            return path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or type(error).__name__}") from error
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
    found = encoding or chardet.detect(content, include_encodings=_ENCODINGS, max_bytes=len(content) + 1)["encoding"]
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
