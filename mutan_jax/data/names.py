"""Telling which photo a name means, where a table, a folder and a file of features each spell it their own way."""

import collections
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from mutan_jax.errors import UserError

# By Pillow's name for the format. Not EPS, which is a program.
PHOTO_FORMATS = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"),
    "PNG": (".png",),
    "WEBP": (".webp",),
    "AVIF": (".avif",),
    "HEIF": (".heic", ".heif", ".hif"),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "TIFF": (".tif", ".tiff"),
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm"),
    "JPEG2000": (".jp2", ".j2k", ".jpf", ".jpx"),
}
PHOTO_SUFFIXES = tuple(suffix for suffixes in PHOTO_FORMATS.values() for suffix in suffixes)
_COCO_STEM = re.compile(r"coco_[a-z]+\d{4}_(\d{12})")
_NUMBER = re.compile(r"0*(\d+)(?:\.0)?", re.ASCII)  # Tables tend to export an id as 42.0.


def as_number(text: str) -> str | None:
    """Returns the plain digits of `42`, `000042` or `42.0`."""
    match = _NUMBER.fullmatch(text)
    return match[1] if match else None


class Name(NamedTuple):
    """The parts of a photo's name, in lower case."""

    folders: tuple[str, ...]
    stem: str
    suffix: str

    @classmethod
    def of(cls, text: str) -> Name:
        parts = re.split(r"[/\\]", unicodedata.normalize("NFC", text).casefold())
        suffix = next((suffix for suffix in PHOTO_SUFFIXES if parts[-1].endswith(suffix)), "")
        folders = tuple(part for part in parts[:-1] if part not in ("", ".", ".."))
        return cls(folders, parts[-1].removesuffix(suffix), suffix)

    @property
    def coco_id(self) -> int | None:
        match = _COCO_STEM.fullmatch(self.stem)
        return int(match[1]) if match else None

    @property
    def key(self) -> str:
        """Is the same for all spellings of one photo's name."""
        return as_number(self.stem) or (self.stem if self.coco_id is None else str(self.coco_id))

    def shares_a_folder_with(self, other: "Name") -> bool:
        """Whether one path ends as the other does, as a bare name does with any."""
        return all(a == b for a, b in zip(self.folders[::-1], other.folders[::-1], strict=False))

    def may_be(self, other: "Name") -> bool:
        """Of two names with one `key`. `7` may be `007.jpg`, which `7.jpg` and `007.png` are not."""
        has_id = not self.suffix or not other.suffix or self.coco_id is not None or other.coco_id is not None
        return self.shares_a_folder_with(other) and (has_id or self[1:] == other[1:])


def match_names(wanted: Iterable[str], offered: Sequence[str], where: object, advice: str) -> dict[str, int]:
    """Returns the place in `offered` of each wanted name that is there. It never chooses between two as near."""
    by_key: dict[str, list[tuple[Name, int]]] = collections.defaultdict(list)
    for place, text in enumerate(offered):
        name = Name.of(text)
        by_key[name.key].append((name, place))
    found: dict[str, int] = {}
    first_to_take: dict[int, str] = {}
    for text in wanted:
        name = Name.of(text)
        ranked = sorted(
            ((offered[place] != text, other.folders != name.folders, other.stem != name.stem), place)
            for other, place in by_key.get(name.key, ())
            if name.may_be(other)
        )
        if not ranked:
            continue
        if len(ranked) > 1 and ranked[0][0] == ranked[1][0]:
            first, second = (offered[place] for _, place in ranked[:2])
            both = f"{first} twice" if first == second else f"both {first} and {second}, and either may be {text}"
            raise UserError(f"{where} holds {both}. {advice}")
        found[text] = place = ranked[0][1]
        earlier = first_to_take.setdefault(place, text)
        if not name.shares_a_folder_with(Name.of(earlier)):
            raise UserError(f"{where} holds {offered[place]}, which may be either {earlier} or {text}. {advice}")
    return found
