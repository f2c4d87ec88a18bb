"""Finding, decoding and cropping photos."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from mutan_jax.errors import UserError, first_few
from mutan_jax.files import PathLike

Photo = PathLike | Image.Image


def find_photos(folder: Path, names: Sequence[str]) -> list[Path]:
    """Checks for all photos at once, so that a missing one does not stop the work hours in."""

    def find(name: str) -> Path | None:
        suffixes = [""] if Path(name).suffix else [".png", ".jpg", ".jpeg"]
        return next((file for suffix in suffixes if (file := folder / (name + suffix)).is_file()), None)

    files = [find(name) for name in names]
    if missing := [folder / name for name, file in zip(names, files, strict=True) if file is None]:
        raise UserError(
            f"{len(missing):,} of {len(names):,} photos are missing: {first_few(missing)}. "
            "If they are elsewhere, give that folder with --images."
        )
    return [file for file in files if file]


def load_photo(photo: Photo, size: int) -> Image.Image:
    """Returns a photo upright and in RGB, scaled so that its short side is `size` and cropped to its centre."""
    try:
        if isinstance(photo, Image.Image):
            return _square(photo, size)
        with Image.open(photo) as image:
            return _square(image, size)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(f"Cannot read the photo {photo}: {getattr(error, 'strerror', None) or error}") from error


def _square(image: Image.Image, size: int) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):  # Converting would clip these to white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:  # Converting would uncover whatever colour lies under the clear pixels.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return ImageOps.fit(image.convert("RGB"), (size, size), Image.Resampling.BILINEAR)
