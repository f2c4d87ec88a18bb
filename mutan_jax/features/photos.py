"""Decoding and cropping photos."""

import contextlib
import dataclasses
import struct
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pillow_heif
from PIL import ExifTags, Image

from mutan_jax.data.names import PHOTO_FORMATS
from mutan_jax.errors import UserError
from mutan_jax.features.framing import Fit, Framing
from mutan_jax.storage.paths import PathLike, Zipped


@dataclasses.dataclass(frozen=True)
class Framed:
    """A photo that is already as each of some backbones sees it."""

    images: dict[int | Framing, Image.Image]


Photo = PathLike | Zipped | Image.Image | Framed

MAX_PIXELS = 300_000_000
_FORMATS = tuple(PHOTO_FORMATS)
_SCALED_TO_16_BITS = ("PPM", "JPEG2000")  # They state their depth, and Pillow heeds it.
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

pillow_heif.register_heif_opener()

# Pillow refuses twice its limit, and by default that is below the 200 megapixels of some phones.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS // 2)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", category=UserWarning, module="PIL.TiffImagePlugin")  # Of odd EXIF, and nameless.


def load_photo(photo: Photo, size: int | Framing) -> Image.Image:
    """Returns a photo upright and in RGB, as a backbone frames it, or else its centre square at this `size`."""
    if isinstance(photo, Framed):
        return photo.images[size]
    with _reading(photo):
        if isinstance(photo, Image.Image):
            return _square(photo, size)
        with (photo if isinstance(photo, Zipped) else Path(photo)).open("rb") as file:
            return _decoded(file, size)


def load_upload(file: BinaryIO, name: str, framings: Iterable[Framing]) -> Framed:
    with _reading(name):
        return Framed({framing: _decoded(file, framing) for framing in framings})


def _decoded(file: Any, size: int | Framing) -> Image.Image:
    return _square(Image.open(file, formats=_FORMATS), size)


@contextlib.contextmanager
def _reading(photo: object) -> Iterator[None]:
    try:
        yield
    except Image.UnidentifiedImageError as error:
        raise UserError(f"Cannot read the photo {photo}: it is damaged, or none of {', '.join(_FORMATS)}.") from error
    except (
        OSError,
        ValueError,
        SyntaxError,
        EOFError,
        RuntimeError,
        struct.error,
        zlib.error,
        zipfile.BadZipFile,
        Image.DecompressionBombError,
    ) as error:
        raise UserError(f"Cannot read the photo {photo}: {getattr(error, 'strerror', None) or error}") from error


def _square(image: Image.Image, size: int | Framing) -> Image.Image:
    depths = (16,) if image.format in _SCALED_TO_16_BITS else (8, 12, 16)
    image = _upright(image)
    if image.mode[0] in "IF":  # Converting would clip these to white, or round them to black.
        image = Image.fromarray(_in_8_bits(np.asarray(image), depths))
    if image.has_transparency_data:  # Converting would uncover whatever colour lies under the clear pixels.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return (Fit(size) if isinstance(size, int) else size)(image.convert("RGB"))


def _upright(image: Image.Image) -> Image.Image:
    """Pillow's `exif_transpose` also writes all tags back, and fails on any odd one."""
    image.load()  # This turns a TIFF, and drops its tag.
    try:
        turn = _UPRIGHT.get(int(image.getexif().get(ExifTags.Base.Orientation, 1)))
    except SyntaxError, TypeError, ValueError, struct.error:  # A viewer shows such a photo as it is stored.
        return image
    return image if turn is None else image.transpose(turn)


def _in_8_bits(levels: np.ndarray, depths: tuple[int, ...]) -> np.ndarray:
    """Scanners and X-ray machines keep 12 bits in 16, so the depth is the least that holds the brightest pixel."""
    are_floats = levels.dtype.kind == "f"
    levels = np.nan_to_num(levels.astype(np.float64), posinf=0, neginf=0)
    low, high = levels.min(), levels.max()
    if low < (-0.25 * high if are_floats else 0) or high >= 2**16:  # Measurements, such as Hounsfield units.
        levels = (levels - low) * 255 / ((high - low) or 1)
    elif are_floats and high < 2:  # From 0 to 1, with what resampling overshoots.
        levels = levels * 255
    else:
        levels = levels / 2 ** (next(depth for depth in depths if high < 2**depth) - 8)
    return levels.clip(0, 255).astype(np.uint8)
