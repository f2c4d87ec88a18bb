"""Rendering the templates. Pictures go inside the markup, so that no file is ever served or linked."""

import base64
import io
from typing import Any

import jinja2
from PIL import Image

from mutan_jax.errors import UserError
from mutan_jax.features.photos import Photo, load_photo

THUMBNAIL = 224


def inline(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def inline_picture(picture: Image.Image) -> str:
    content = io.BytesIO()
    picture.save(content, "JPEG", quality=85, comment=b"")
    return inline(content.getvalue(), "image/jpeg")


def thumbnail(photo: Photo | None) -> str | None:
    """Returns the square that the model sees, unless the photo is not at hand."""
    try:
        return None if photo is None else inline_picture(load_photo(photo, THUMBNAIL))
    except UserError:
        return None


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)


def part(name: str, *values: Any) -> str:
    """Renders one macro of `parts.html`."""
    markup = str(getattr(_TEMPLATES.get_template("parts.html").module, name)(*values))
    return markup.encode(errors="replace").decode()  # A file's name may hold what is no text.
