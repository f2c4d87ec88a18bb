"""Attention, drawn over the photo."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageDraw, ImageFont

from mutan_jax.features.photos import Photo, load_photo
from mutan_jax.files import PathLike, write_atomically

_PANEL, _MARGIN, _LINE = 320, 12, 30


def draw_attention(
    photo: Photo, attention: Float[np.ndarray, "glimpses rows columns"], caption: str, out: PathLike
) -> None:
    """Writes a PNG of the photo as the model saw it, and then of each glimpse, dark where it does not look."""
    seen = load_photo(photo, _PANEL)
    panels = {"photo": seen} | {
        f"glimpse {n}": _spotlight(seen, weights) for n, weights in enumerate(attention, start=1)
    }
    content = io.BytesIO()
    _side_by_side(list(panels.values()), list(panels), caption).save(content, "PNG")
    write_atomically(Path(out), content.getvalue())


def _spotlight(photo: Image.Image, weights: np.ndarray) -> Image.Image:
    brightness = 0.15 + 0.85 * weights / weights.max()
    mask = Image.fromarray((255 * brightness).astype(np.uint8)).resize(photo.size, Image.Resampling.BICUBIC)
    return Image.composite(photo, Image.new("RGB", photo.size), mask)


def _side_by_side(panels: Sequence[Image.Image], labels: Sequence[str], caption: str) -> Image.Image:
    sheet = Image.new("RGB", (_MARGIN + len(panels) * (_PANEL + _MARGIN), _MARGIN + _PANEL + 2 * _LINE), "white")
    draw = ImageDraw.Draw(sheet)
    draw.text((_MARGIN, _MARGIN), caption, "black", ImageFont.load_default(18))
    for index, (panel, label) in enumerate(zip(panels, labels, strict=True)):
        left, top = _MARGIN + index * (_PANEL + _MARGIN), _MARGIN + _LINE
        sheet.paste(panel, (left, top))
        draw.text((left, top + _PANEL + 6), label, "dimgray", ImageFont.load_default(14))
    return sheet
