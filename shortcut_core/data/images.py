"""Reads an image file as a viewer shows it. Training and `predict` both come through here."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from shortcut_core.errors import UserError

MAX_PIXELS = 64_000_000
FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F")
_ORIENTATION_TAG = 0x0112


class BrokenImage(Exception):
    """A file that cannot be read as an image. The message says why."""


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    too_large = f"{path} has over {MAX_PIXELS:,} pixels, which is the limit. Shrink or remove it."
    Image.init()
    formats = [name for name in FORMATS if name in Image.OPEN]
    try:
        # Given a path, Pillow maps a raw TIFF into memory, and garbles one that is rotated.
        with path.open("rb") as file, Image.open(file, formats=formats) as image:
            if image.width * image.height > MAX_PIXELS:
                raise UserError(too_large)
            yield image
    except Image.DecompressionBombError:
        raise UserError(too_large) from None
    except FileNotFoundError:
        raise BrokenImage("no such file") from None
    except UnidentifiedImageError:
        raise BrokenImage(f"not an image in a supported format ({', '.join(FORMATS)})") from None
    except (EOFError, OSError, SyntaxError, ValueError) as error:
        raise BrokenImage(f"cannot be read: {error}") from None


@contextmanager
def quiet_decoders() -> Iterator[None]:
    """Silences Pillow's remarks on odd metadata. Enter it outside any worker threads."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")
        yield


def read_shape(path: Path) -> tuple[int, int, int]:
    """The height, width and channels that a viewer would show, from the header alone."""
    with _opened(path) as image:
        # Image.getexif would decode a whole PNG to look for metadata behind the pixels.
        exif = image.getexif() if image.format != "PNG" or "exif" in image.info else {}
        turned = exif.get(_ORIENTATION_TAG) in (5, 6, 7, 8) and image.format != "TIFF"
        height, width = image.size if turned else image.size[::-1]
        return height, width, 1 if image.mode in _GREY_MODES else 3


def read_image(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    """uint8 pixels of `shape`: upright, 8-bit, sRGB, and with white behind any transparency."""
    with _opened(path) as stored:
        profile = stored.info.get("icc_profile")
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I") or image.mode == "F":
            white = 1 if image.mode == "F" else 65535
            grey = np.nan_to_num(np.asarray(image) * (255 / white))
            image = Image.fromarray(np.clip(grey.round(), 0, 255).astype(np.uint8))
        if image.has_transparency_data:
            backdrop = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(backdrop, image.convert("RGBA")).convert("RGB")
        if profile and image.mode in ("RGB", "CMYK"):
            with suppress(ImageCms.PyCMSError):  # Viewers ignore a damaged profile too.
                srgb = ImageCms.createProfile("sRGB")
                converted = ImageCms.profileToProfile(
                    image, io.BytesIO(profile), srgb, outputMode="RGB"
                )
                image = converted or image
        return fit(image, shape)


def fit(image: Image.Image, shape: tuple[int, ...]) -> np.ndarray:
    """Resizes the whole image. Cropping could cut off the very corner that holds a shortcut."""
    height, width, channels = shape
    image = image.convert("L" if channels == 1 else "RGB")
    return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR)).reshape(shape)


def to_pillow(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
