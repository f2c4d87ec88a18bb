"""Finding, decoding and cropping photos."""

import warnings
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from mutan_jax.data.names import match_names
from mutan_jax.errors import UserError, first_few
from mutan_jax.files import PHOTO_SUFFIXES, PathLike, Zipped, photos_under, zipped_files

Photo = PathLike | Zipped | Image.Image

MAX_PIXELS = 300_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "TIFF", "PPM", "JPEG2000")  # Not EPS, which is a program.

# Pillow refuses twice its limit, and by default that is below the 200 megapixels of some phones.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS // 2)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def locate_photos(folder: Path, names: Sequence[str]) -> dict[str, Path | Zipped]:
    """Returns the photos that exist: under their very names, or else under others for them, or else in zips."""
    found: dict[str, Path | Zipped] = {name: folder / name for name in names if (folder / name).is_file()}

    def add(offered: dict[str, Path | Zipped]) -> None:
        keys, advice = list(offered), "Give the folder of the right photos with --images."
        matches = match_names([name for name in names if name not in found], keys, folder, advice)
        found.update({name: offered[keys[place]] for name, place in matches.items()})

    if len(found) < len(names):
        add({name: folder / name for name in photos_under(folder)})
    if len(found) < len(names):
        members = (member for archive in sorted(folder.glob("[!.]*.zip")) for member in zipped_files(archive))
        add({member.at: member for member in members if member.suffix.lower() in PHOTO_SUFFIXES})
    return found


def find_photos(folder: Path, names: Sequence[str]) -> list[Path | Zipped]:
    """Checks for all photos at once, so that a missing one does not stop the work hours in."""
    found = locate_photos(folder, names)
    if missing := [folder / name for name in names if name not in found]:
        raise UserError(
            f"{len(missing):,} of {len(names):,} photos are missing: {first_few(missing)}. "
            "If they are elsewhere, give that folder with --images."
        )
    return [found[name] for name in names]


def load_photo(photo: Photo, size: int) -> Image.Image:
    """Returns a photo upright and in RGB, scaled so that its short side is `size` and cropped to its centre."""
    try:
        if isinstance(photo, Image.Image):
            return _square(photo, size)
        with (photo if isinstance(photo, Zipped) else Path(photo)).open("rb") as file:
            return _square(Image.open(file, formats=_FORMATS), size)
    except Image.UnidentifiedImageError as error:
        raise UserError(f"Cannot read the photo {photo}: it is damaged, or none of {', '.join(_FORMATS)}.") from error
    except (
        OSError,
        ValueError,
        SyntaxError,
        EOFError,
        zlib.error,
        zipfile.BadZipFile,
        Image.DecompressionBombError,
    ) as error:
        raise UserError(f"Cannot read the photo {photo}: {getattr(error, 'strerror', None) or error}") from error


def _square(image: Image.Image, size: int) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode[0] in "IF":  # Converting would clip these to white, or round them to black.
        levels = np.nan_to_num(np.asarray(image, np.float32))
        scale = 1 / 256 if ";16" in image.mode or levels.max() > 255 else 255 if levels.max() <= 1 else 1
        image = Image.fromarray((levels * scale).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:  # Converting would uncover whatever colour lies under the clear pixels.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return ImageOps.fit(image.convert("RGB"), (size, size), Image.Resampling.BILINEAR)
