"""Reads all the bits of files that have more than 8 in a channel.

Pillow does so for grey files. Of 16-bit colour it keeps only the upper 8 bits, which leaves 12-bit
data with 16 levels.
"""

from typing import IO, Any

import imagecodecs
import numpy as np
from PIL import Image, TiffImagePlugin
from PIL.TiffImagePlugin import (
    BITSPERSAMPLE,
    EXTRASAMPLES,
    PHOTOMETRIC_INTERPRETATION,
    PLANAR_CONFIGURATION,
)

from shortcut_core.data.images import deep_grey
from shortcut_core.data.images.deep_grey import FULL_WHITE, Extent, GreyRanges

GREY_KINDS = {
    **dict.fromkeys(("I;16", "I;16B", "I;16L", "I;16N"), "16-bit"),
    "I": "32-bit",
    "F": "float",
}
_WHITE_IS_ZERO = 0
_SEPARATE_PLANES = 2
_PREMULTIPLIED = (1,)

# Pillow opens 16-bit WhiteIsZero files in one byte order only. This adds the other.
TiffImagePlugin.OPEN_INFO.setdefault(
    (TiffImagePlugin.MM, _WHITE_IS_ZERO, (1,), 1, (16,), ()), ("I;16B", "I;16B")
)


def kind_of(image: Any) -> str | None:
    """The kind of a deep file that Pillow has opened and not yet loaded. None for other files."""
    if image.mode not in ("RGB", "RGBA"):
        return GREY_KINDS.get(image.mode)
    if image.format == "PNG":
        is_deep = image.tile[0].args.endswith(";16B")
    elif image.format == "TIFF":
        tags = image.tag_v2
        is_deep = 16 in tags[BITSPERSAMPLE] and tags.get(EXTRASAMPLES) != _PREMULTIPLIED
    elif image.format == "PPM":
        is_deep = image.tile[0].codec_name == "ppm" and image.tile[0].args[-1] == FULL_WHITE
    else:
        is_deep = False
    return "16-bit" if is_deep else None


def extent_of(image: Image.Image, file: IO[bytes]) -> Extent:
    """Measures a deep file, leaving out its opacity."""
    kind = str(kind_of(image))
    return Extent.of(kind, _channels(image, file)[0])


def in_eight_bits(image: Any, file: IO[bytes], ranges: GreyRanges) -> Image.Image:
    """A deep file by the range of its kind, or by its own values if `ranges` has none."""
    kind = str(kind_of(image))
    values, opacity = _channels(image, file)
    if kind not in ranges:
        ranges = deep_grey.grey_ranges([Extent.of(kind, values)])
    black, white = ranges[kind]
    if image.mode in GREY_KINDS:
        grey = deep_grey.to_bytes(values, black, white)
        tags = image.tag_v2 if image.format == "TIFF" else {}
        is_inverted = tags.get(PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO
        return Image.fromarray(255 - grey if is_inverted else grey)
    channels = [_color_bytes(values, black, white)]
    if opacity is not None:  # Writers give it either the range of the data or the full one.
        channels.append(_color_bytes(opacity, 0, white if opacity.max() <= white else FULL_WHITE))
    return Image.fromarray(np.dstack(channels))


def _color_bytes(values: np.ndarray, black: float, white: float) -> np.ndarray:
    """Colour of the full range keeps its upper 8 bits, as in Pillow and TensorFlow."""
    if (black, white) == (0, FULL_WHITE):
        return (values >> 8).astype(np.uint8)
    return deep_grey.to_bytes(values, black, white)


def _channels(image: Any, file: IO[bytes]) -> tuple[np.ndarray, np.ndarray | None]:
    """The values, as [H, W] or [H, W, 3], and the opacity [H, W] if the file has one."""
    if image.mode in GREY_KINDS:
        return np.asarray(image), None
    stored = _decode_color(image, file)
    colors = stored[..., [0, 0, 0]] if stored.shape[2] == 2 else stored[..., :3]
    has_opacity = image.has_transparency_data and stored.shape[2] != 3
    return colors, stored[..., -1] if has_opacity else None


def _decode_color(image: Any, file: IO[bytes]) -> np.ndarray:
    """uint16 [H, W, 2 to 4], as the file stores it."""
    file.seek(0)
    content = file.read()
    if image.format == "PNG":
        return imagecodecs.png_decode(content)
    if image.format == "PPM":
        shape = (image.height, image.width, 3)
        return np.frombuffer(content, ">u2", np.prod(shape), image.tile[0].offset).reshape(shape)
    stored = imagecodecs.tiff_decode(content, index=0)
    in_planes = image.tag_v2.get(PLANAR_CONFIGURATION) == _SEPARATE_PLANES
    return np.moveaxis(stored, 0, 2) if in_planes else stored
