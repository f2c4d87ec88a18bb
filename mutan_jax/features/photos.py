"""Decoding and cropping photos."""

import warnings
import zipfile
import zlib
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from mutan_jax.errors import UserError
from mutan_jax.features.framing import Fit, Framing
from mutan_jax.storage.paths import PathLike, Zipped

Photo = PathLike | Zipped | Image.Image

MAX_PIXELS = 300_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "TIFF", "PPM", "JPEG2000")  # Not EPS, which is a program.

# Pillow refuses twice its limit, and by default that is below the 200 megapixels of some phones.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS // 2)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def load_photo(photo: Photo, size: int | Framing) -> Image.Image:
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


def _square(image: Image.Image, size: int | Framing) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode[0] in "IF":  # Converting would clip these to white, or round them to black.
        levels = np.nan_to_num(np.asarray(image, np.float32))
        scale = 1 / 256 if ";16" in image.mode or levels.max() > 255 else 255 if levels.max() <= 1 else 1
        image = Image.fromarray((levels * scale).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:  # Converting would uncover whatever colour lies under the clear pixels.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return (Fit(size) if isinstance(size, int) else size)(image.convert("RGB"))
