"""Image files of every kind."""

import struct
import zlib

import numpy as np
import pytest
from helpers import picture, write_images
from PIL import Image

import fedlib
from data_prep.readers.images import read_image

RAMP = np.arange(256, dtype=np.uint8).reshape(16, 16)
GREY = Image.fromarray(RAMP)


@pytest.mark.parametrize(
    ("name", "image"),
    [
        *((f"{mode}.png", GREY.convert(mode)) for mode in ("L", "LA", "P", "RGB", "RGBA")),
        ("cmyk.tif", GREY.convert("CMYK")),
        ("16.png", Image.fromarray(RAMP.astype(np.uint16) * 257)),
        ("16.tif", Image.fromarray(RAMP.astype(np.uint16) * 257)),
    ],
)
def test_every_mode_gives_the_same_pixels(tmp_path, name, image):
    image.save(tmp_path / name)
    np.testing.assert_array_equal(read_image(tmp_path / name, 16), [RAMP] * 3)


def test_a_cmyk_jpeg_keeps_its_colour(tmp_path):
    Image.new("RGB", (90, 40), (200, 50, 0)).convert("CMYK").save(tmp_path / "x.jpg")
    np.testing.assert_allclose(read_image(tmp_path / "x.jpg", 16)[:, 8, 8], (200, 50, 0), atol=2)


def test_exif_rotation(tmp_path):
    upright, exif = picture(0, (16, 24)), Image.Exif()
    exif[0x0112] = 6  # to be shown turned a quarter clockwise
    upright.save(tmp_path / "upright.png")
    upright.rotate(90, expand=True).save(tmp_path / "turned.png", exif=exif)
    first, second = (read_image(tmp_path / f"{name}.png", 16) for name in ("upright", "turned"))
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_a_truncated_image_is_named_and_counted_every_time(tmp_path, suffix):
    cut = write_images(tmp_path, "ab", 6) / f"a/cut{suffix}"
    picture(0, (300, 200)).save(cut)
    cut.write_bytes(cut.read_bytes()[:5000])
    for _ in range(2):
        with pytest.warns(UserWarning, match=rf"Left out 1 image.*a/cut\{suffix}.*truncated"):
            fedlib.load_data(tmp_path, "smoke")
    assert list(fedlib.inspect(tmp_path)["skipped"]) == [f"a/cut{suffix}"]


@pytest.mark.parametrize("side", [13_000, 100_000])
def test_an_image_over_the_pixel_limit_is_left_out_unread(tmp_path, side):
    path = write_images(tmp_path, "ab") / "a/0.png"
    raw = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + raw[24:29]
    path.write_bytes(raw[:12] + header + struct.pack(">I", zlib.crc32(header)) + raw[33:])
    assert "150,000,000 pixels" in fedlib.inspect(tmp_path)["skipped"]["a/0.png"]
