"""Reads the full values of deep files, which have over 8 bits a channel, and converts them.

Pillow keeps only the upper 8 bits of 16-bit colour, which would leave 12-bit data with 16 levels.
"""

from dataclasses import dataclass
from typing import IO, Any

import imagecodecs
import numpy as np
from PIL import Image

from shortcut_core.data.images import deep_grey
from shortcut_core.data.images.deep_grey import FULL_WHITE, Extent, GreyRanges

GREY_KINDS = {
    **dict.fromkeys(("I;16", "I;16B", "I;16L", "I;16N"), "16-bit"),
    "I": "32-bit",
    "F": "float",
}


@dataclass(frozen=True)
class Samples:
    """The stored values of a TIFF file, or of a deep file of another format."""

    kind: str | None  # None for 8 bits.
    mode: str  # Pillow's name for the channels, including any alpha channel.
    values: np.ndarray  # [H, W, C]. Two channels are red and green.
    opacity: np.ndarray | None = None  # [H, W]
    no_data: float | None = None  # The value that the file declares to mean "no measurement".
    is_inverted: bool = False  # Whether zero is white.

    def extent(self) -> Extent:
        """Measures the range of the values, ignoring `no_data`."""
        values = self.values
        with np.errstate(over="ignore"):
            measured = values if self.no_data is None else values[values != self.no_data]
        return Extent.of(str(self.kind), measured)


def kind_of(image: Any) -> str | None:
    """Returns the kind of deep file, such as "16-bit", or None. Call it before Pillow's `load`."""
    if image.mode not in ("RGB", "RGBA"):
        return GREY_KINDS.get(image.mode)
    if image.format == "PNG":
        is_deep = image.tile[0].args.endswith(";16B")
    elif image.format == "PPM":
        is_deep = image.tile[0].codec_name == "ppm" and image.tile[0].args[-1] == FULL_WHITE
    else:
        is_deep = False
    return "16-bit" if is_deep else None


def read_samples(image: Any, file: IO[bytes]) -> Samples:
    """Reads the values of a deep file that Pillow has opened."""
    kind = kind_of(image)
    if image.mode in GREY_KINDS:
        return Samples(kind, "L", np.asarray(image)[..., None])
    file.seek(0)
    content = file.read()
    if image.format == "PNG":
        stored = imagecodecs.png_decode(content)
    else:
        shape = (image.height, image.width, 3)
        stored = np.frombuffer(content, ">u2", np.prod(shape), image.tile[0].offset).reshape(shape)
    colors = stored[..., [0, 0, 0]] if stored.shape[2] == 2 else stored[..., :3]
    if image.has_transparency_data and stored.shape[2] != 3:
        return Samples(kind, "RGBA", colors, stored[..., -1])
    return Samples(kind, "RGB", colors)


def in_eight_bits(samples: Samples, ranges: GreyRanges) -> Image.Image:
    """Converts to 8 bits, by the range of the file's kind or, if there is none, its own range."""
    values, opacity = samples.values, samples.opacity
    if samples.kind:
        black, white = ranges.get(samples.kind) or deep_grey.shared_range([samples.extent()])
        convert = deep_grey.to_bytes if samples.mode == "L" else _color_bytes
        values = convert(values, black, white)
        if opacity is not None:  # Alpha may have either the data's range or the full 16-bit range.
            opacity = _color_bytes(opacity, 0, white if opacity.max() <= white else FULL_WHITE)
    channels = [255 - values if samples.is_inverted else values]
    if values.shape[2] == 2:
        channels.append(np.zeros_like(values[..., 0]))
    if opacity is not None:
        channels.append(opacity)
    image = Image.frombytes(samples.mode, values.shape[1::-1], np.dstack(channels).tobytes())
    return image.convert(samples.mode.upper()) if samples.mode.endswith("a") else image


def _color_bytes(values: np.ndarray, black: float, white: float) -> np.ndarray:
    """Converts colour to 8 bits. The full range is truncated, as Pillow and TensorFlow do it."""
    if (black, white) == (0, FULL_WHITE) and values.dtype.kind == "u" and values.itemsize == 2:
        return (values >> 8).astype(np.uint8)
    return deep_grey.to_bytes(values, black, white)
