"""Attention, drawn over the photo."""

import io
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageDraw, ImageFont

from mutan_jax.errors import UserError
from mutan_jax.features.photos import Photo, load_photo
from mutan_jax.storage.outputs import require_output
from mutan_jax.storage.paths import PathLike
from mutan_jax.storage.writing import write_atomically

_PANEL, _MARGIN, _LINE, _COLUMNS = 320, 12, 30, 6


def draw_attention(
    photo: Photo, attention: Float[np.ndarray, "maps rows columns"], caption: str, out: PathLike, label: str = "glimpse"
) -> None:
    """Writes a PNG of the photo as the model saw it, and then of each map over it.

    The maps of a ResNet cover the centre square. For any backbone, give `run.seen(photo)`.
    """
    require_output(out, [photo])
    if attention.ndim != 3:
        raise UserError("These regions are no grid, so their attention cannot be drawn.")
    seen = load_photo(photo, _PANEL)
    panels = {"photo": seen} | {f"{label} {n}": heat_map(seen, weights) for n, weights in enumerate(attention, start=1)}
    content = io.BytesIO()
    _side_by_side(list(panels.values()), list(panels), caption).save(content, "PNG")
    write_atomically(Path(out), content.getvalue())


def heat_map(photo: Image.Image, weights: Float[np.ndarray, "rows columns"]) -> Image.Image:
    """Dims a photo where the model does not look, and tints it from red to yellow where it does."""
    coarse = Image.fromarray((weights / weights.max()).astype(np.float32))
    heat = np.asarray(coarse.resize(photo.size, Image.Resampling.BICUBIC)).clip(0, 1)[..., None]
    tint = 255 * (heat * [3, 2, 0] - [0, 1, 0]).clip(0, 1)
    return Image.fromarray((np.asarray(photo) * (0.4 + 0.2 * heat) + 0.4 * tint).astype(np.uint8))


def _side_by_side(panels: Sequence[Image.Image], labels: Sequence[str], caption: str) -> Image.Image:
    rows, columns = math.ceil(len(panels) / _COLUMNS), min(len(panels), _COLUMNS)
    size = _MARGIN + columns * (_PANEL + _MARGIN), _MARGIN + _LINE + rows * (_PANEL + _LINE)
    sheet = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(sheet)
    draw.text((_MARGIN, _MARGIN), caption, "black", ImageFont.load_default(18))
    for index, (panel, label) in enumerate(zip(panels, labels, strict=True)):
        row, column = divmod(index, _COLUMNS)
        left, top = _MARGIN + column * (_PANEL + _MARGIN), _MARGIN + _LINE + row * (_PANEL + _LINE)
        sheet.paste(panel, (left, top))
        draw.text((left, top + _PANEL + 6), label, "dimgray", ImageFont.load_default(14))
    return sheet
