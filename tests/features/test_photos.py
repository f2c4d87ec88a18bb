"""Photos as phones, scanners and old cameras write them."""

import struct

import numpy as np
import pytest
from PIL import Image

from mutan_jax import UserError
from mutan_jax.data.names import PHOTO_FORMATS
from mutan_jax.features.photos import load_photo

LEVELS = np.kron([[0, 85], [170, 255]], np.ones((32, 32), int))
UPRIGHT = Image.fromarray(LEVELS.astype(np.uint8)).convert("RGB")


def assert_upright(file):
    corners = np.asarray(load_photo(file, 64))[16::32, 16::32, 0]
    np.testing.assert_allclose(corners, LEVELS[::32, ::32], atol=3)


@pytest.mark.parametrize("format", PHOTO_FORMATS)
def test_each_listed_type_is_read_and_named_if_it_is_cut_short(format, tmp_path):
    file = tmp_path / f"photo{PHOTO_FORMATS[format][0]}"
    UPRIGHT.save(file, format)
    assert_upright(file)
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 2 // 3])
    with pytest.raises(UserError, match=file.name):
        load_photo(file, 64)


# How the rows and columns are stored under each value of the tag, by the EXIF standard.
STORED = {
    2: LEVELS[:, ::-1],
    3: LEVELS[::-1, ::-1],
    4: LEVELS[::-1],
    5: LEVELS.T,
    6: LEVELS.T[::-1],
    7: LEVELS.T[::-1, ::-1],
    8: LEVELS.T[:, ::-1],
}


@pytest.mark.parametrize("suffix", ["jpg", "tiff", "webp", "avif", "heic"])
def test_a_photo_is_turned_once(suffix, tmp_path):
    for orientation, stored in STORED.items():
        exif = Image.Exif()
        exif[0x0112] = orientation
        Image.fromarray(stored.astype(np.uint8)).convert("RGB").save(tmp_path / f"a.{suffix}", exif=exif.tobytes())
        assert_upright(tmp_path / f"a.{suffix}")


def exif_of(*tags):
    return (
        b"Exif\0\0II*\0\x08\0\0\0"
        + struct.pack("<H", len(tags))
        + b"".join(struct.pack("<HHI4s", *t) for t in tags)
        + bytes(4)
    )


TURNED = (0x0112, 3, 1, b"\6")


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize(
    ("exif", "stored"),
    [
        (exif_of(TURNED, (0x011A, 2, 3, b"72")), STORED[6]),  # A resolution as text.
        (exif_of(TURNED, (0x8769, 4, 1, b"\xff\xff")), STORED[6]),  # More tags, past the end.
        (exif_of((0x0112, 2, 2, b"6")), STORED[6]),
        (exif_of((0x0112, 3, 1, b"\0")), LEVELS),
        (b"Exif\0\0nothing of the kind", LEVELS),
    ],
    ids=range(5),
)
def test_odd_exif_does_not_stop_a_photo(exif, stored, suffix, tmp_path):
    Image.fromarray(stored.astype(np.uint8)).save(tmp_path / f"a.{suffix}", exif=exif)
    assert_upright(tmp_path / f"a.{suffix}")


@pytest.mark.parametrize(
    ("name", "levels"),
    [
        ("16.png", (LEVELS * 257).astype(np.uint16)),
        ("12.png", (LEVELS * 4095 // 255).astype(np.uint16)),
        ("8.png", LEVELS.astype(np.uint16)),
        ("12.tiff", (LEVELS * 4095 // 255).astype(">u2")),
        ("16.pgm", (LEVELS * 257).astype(np.uint16)),
        ("16.jp2", (LEVELS * 257).astype(np.uint16)),
        ("signed.tiff", (LEVELS * 8 - 1000).astype(np.int32)),
        ("unit.tiff", (LEVELS / 255).astype(np.float32)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_any_depth_gives_the_same_greys(name, levels, tmp_path):
    Image.fromarray(levels).save(tmp_path / name)
    assert_upright(tmp_path / name)
