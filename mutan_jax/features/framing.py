"""Which part of a photo a backbone sees, and how it is scaled."""

from typing import NamedTuple

from PIL import Image, ImageOps

_LONGEST_STRIP = 32  # In widths.


class Fit(NamedTuple):
    """The centre square, scaled to `size` in one step."""

    size: int

    def __call__(self, image: Image.Image) -> Image.Image:
        return ImageOps.fit(image, (self.size, self.size), Image.Resampling.BILINEAR)

    def scaled(self, size: int) -> Fit:
        return Fit(size)


class ResizeAndCrop(NamedTuple):
    """As `transformers` does it: the short side goes to `resize`, or with `squash` both do. The centre is then cut."""

    size: int
    resize: int
    squash: bool
    resample: int

    def __call__(self, image: Image.Image) -> Image.Image:
        short = min(image.size)
        if not self.squash:  # A long strip would grow without bound, and only its centre is kept.
            image = _centre(image, *(min(side, _LONGEST_STRIP * short) for side in image.size))
        width, height = (self.resize if self.squash else self.resize * side // short for side in image.size)
        return _centre(image.resize((width, height), Image.Resampling(self.resample)), self.size, self.size)

    def scaled(self, size: int) -> ResizeAndCrop:
        return self._replace(size=size, resize=round(self.resize * size / self.size))


type Framing = Fit | ResizeAndCrop


def _centre(image: Image.Image, width: int, height: int) -> Image.Image:
    left, top = (image.width - width) // 2, (image.height - height) // 2
    return image.crop((left, top, left + width, top + height))
