"""Reads TIFF files, including those with many bands or with a page for each band.

Bands are numbered from 1, through the channels of the first page and on through the other pages.
"""

from collections.abc import Sequence
from typing import IO

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from shortcut_core.config.pixels import AS_SHOWN
from shortcut_core.data.images.deep_files import Samples

_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_COLOR_MODES = {
    PHOTOMETRIC.RGB: ("RGB", 3),
    PHOTOMETRIC.YCBCR: ("YCbCr", 3),
    PHOTOMETRIC.CIELAB: ("LAB", 3),
    PHOTOMETRIC.SEPARATED: ("CMYK", 4),
    PHOTOMETRIC.PALETTE: ("P", 1),
}
_OPACITIES = {EXTRASAMPLE.UNASSALPHA: "A", EXTRASAMPLE.ASSOCALPHA: "a"}
_JPEG_COMPRESSIONS = (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG)


class WrongBands(Exception):
    """It is unclear which bands form the image, or the requested bands do not exist."""


def is_tiff(file: IO[bytes]) -> bool:
    """Whether an open file has TIFF's signature. The file is left at its start."""
    start = file.read(4)
    file.seek(0)
    return start in _SIGNATURES


class Tiff:
    """An open TIFF file. Only `samples` decodes any pixels."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = tifffile.TiffFile(file)
        self._first = self._file.pages.first
        self.height, self.width = self._first.imagelength, self._first.imagewidth
        self.depth = self._first.samplesperpixel * self._first.imagedepth
        self.profile = self._first.iccprofile
        tags = {name: self._first.tags.valueof(name) for name in ("Orientation", "Make", "Model")}
        self.exif = {name: value for name, value in tags.items() if isinstance(value, int | str)}
        self._mode, self._colors = _COLOR_MODES.get(self._first.photometric, ("L", 1))
        if self._mode == "YCbCr" and self._first.compression in _JPEG_COMPRESSIONS:
            self._mode = "RGB"  # The decoder has converted it.
        # Smaller pages are previews, or the levels of a pyramid.
        self._pages = [self._first] + [
            page
            for page in self._file.pages[1:]
            if (page.shape, page.dtype) == (self._first.shape, self._first.dtype)
            and not (page.keyframe.is_reduced or page.keyframe.is_mask)
        ]
        self._bands = self.depth * len(self._pages)

    @property
    def kind(self) -> str | None:
        """The kind of deep file, such as "16-bit", or None for a file that needs no range."""
        dtype = self._first.dtype
        if dtype.itemsize == 1 or self._mode not in ("L", "RGB"):
            return None
        return "float" if dtype.kind == "f" else "16-bit" if dtype == np.uint16 else "32-bit"

    def channels(self, bands: Sequence[float]) -> int:
        """1 if the picture is grey, and otherwise 3."""
        if bands and tuple(bands) != AS_SHOWN:
            return 1 if len(bands) == 1 and self._mode != "P" else 3
        return 1 if self._mode == "L" and (bands or not self._is_color_in_bands()) else 3

    def samples(self, bands: Sequence[float]) -> Samples:
        """Decodes the chosen bands. With none given, raises WrongBands unless they are obvious."""
        if not bands and self._is_color_in_bands():
            bands = range(1, self._bands + 1)
        if bands and tuple(bands) != AS_SHOWN:
            if max(bands) > self._bands:
                raise WrongBands(f"it has no band {max(bands)}, only {self._bands}; check --bands")
            places = [divmod(int(band) - 1, self.depth) for band in bands]
            pages = {page: self._values(page) for page in {page for page, _ in places}}
            values = np.dstack([pages[page][..., channel] for page, channel in places])
            return self._samples("L" if len(bands) == 1 else "RGB", values)
        values, suffix = self._values(0), self._opacity_suffix()
        colors = values[..., : self._colors]
        opacity = values[..., self._colors] if suffix else None
        is_picture = self._bands <= self._colors + len(suffix)
        if bands or (is_picture and (opacity is None or _is_opacity(opacity, colors))):
            return self._samples(self._mode + suffix, colors, opacity)
        raise WrongBands(
            f"it has {self._bands} bands or pages; give --bands the red, green and blue bands, "
            "such as --bands=1,2,3, or one band for grey, or 0 for the first page as a viewer "
            "shows it"
        )

    def _opacity_suffix(self) -> str:
        extra = self._first.extrasamples
        return _OPACITIES.get(extra[0], "") if extra and self._mode in ("L", "RGB", "P") else ""

    def _is_color_in_bands(self) -> bool:
        """Returns whether it has two or three channels, as opposed to slices or video frames."""
        if self._mode != "L" or self._bands not in (2, 3) or self._opacity_suffix():
            return False
        return len(self._pages) == 1 or self._file.series[0].axes == "CYX"

    def _values(self, page: int) -> np.ndarray:
        """[H, W, C]."""
        planes = self._pages[page].asarray(squeeze=False, maxworkers=1)
        return planes.transpose(2, 3, 0, 1, 4).reshape(self.height, self.width, -1)

    def _samples(self, mode: str, values: np.ndarray, opacity: np.ndarray | None = None) -> Samples:
        page = self._first
        if self._mode == "P" and values.shape[2] == 1:
            mode = "RGB" if opacity is None else "RGBA"
            values = (page.colormap.T[values[..., 0].astype(int)] >> 8).astype(np.uint8)
        elif page.bitspersample < 8:
            values = (values * (255 / (2**page.bitspersample - 1))).round().astype(np.uint8)
        elif self.kind is None:  # Such as 16-bit CMYK, which always uses its full range.
            values = (values >> (page.bitspersample - 8)).astype(np.uint8)
        declared = page.tags.valueof("GDAL_NODATA")
        no_data = float(declared.replace(",", ".")) if declared else None
        is_inverted = page.photometric == PHOTOMETRIC.MINISWHITE
        return Samples(self.kind, mode, values, opacity, no_data, is_inverted)


def _is_opacity(channel: np.ndarray, colors: np.ndarray) -> bool:
    """Returns whether a band looks like alpha: most of its non-zero pixels are fully opaque.

    The file's own tag is not enough, since writers label any fourth band as alpha.
    """
    full = 255 if channel.itemsize == 1 else colors.max()
    shown = channel[channel > 0]
    return not shown.size or 2 * np.sum(shown == max(full, shown.max())) > shown.size
