"""One image file, or one array, to square 8-bit RGB pixels."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from fedlib_support.errors import InputError

SUFFIXES = {
    ".bmp",
    ".gif",
    ".jfif",
    ".jpe",
    ".jpeg",
    ".jpg",
    ".pgm",
    ".png",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
}
FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
MAX_PIXELS = 150_000_000

# Pillow warns from 89 million pixels on. The limit here is MAX_PIXELS, and it is an error.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UnreadableImage(InputError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"Cannot read the image {path}: {reason}.")
        self.reason = reason


def read_image(path: Path, size: int) -> np.ndarray:
    """(3, size, size), upright, squeezed to a square and not cropped."""
    try:
        with Image.open(path, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image.draft(None, (size, size))  # a JPEG then decodes at a fraction of its size
            return square(ImageOps.exif_transpose(image), size)
    except Image.DecompressionBombError:
        raise InputError(f"{path} is over the limit of {MAX_PIXELS:,} pixels an image.") from None
    except UnidentifiedImageError:
        raise UnreadableImage(path, "not an image, or a damaged one") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise UnreadableImage(path, getattr(error, "strerror", None) or str(error)) from None


def square(image: Image.Image, size: int) -> np.ndarray:
    if image.mode.startswith("I") or image.mode == "F":
        image = Image.fromarray(eight_bits(np.asarray(image)))
    if image.has_transparency_data:
        black = Image.new("RGBA", image.size, "black")
        image = Image.alpha_composite(black, image.convert("RGBA"))
    image = image.convert("RGB").resize((size, size), Image.Resampling.BILINEAR)
    return np.asarray(image).transpose(2, 0, 1)


def eight_bits(pixels: np.ndarray) -> np.ndarray:
    """16-bit values, or floats in [0, 1], scaled to bytes. Pillow's own conversion would clip."""
    if pixels.dtype == np.uint8:
        return pixels
    top = 1 if pixels.dtype.kind in "fb" else 65535
    if not (pixels.min() >= 0 and pixels.max() <= top):
        raise ValueError(
            f"its values run from {pixels.min()} to {pixels.max()}, outside 0 to {top}"
        )
    return (pixels * (255 / top)).round().astype(np.uint8)
