"""Reads an image file as an image viewer would show it, for both training and `predict`."""

import io
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from shortcut_core.base import files
from shortcut_core.base.errors import UserError
from shortcut_core.data.images import deep_files, dicom, tiff, transparency
from shortcut_core.data.images.deep_grey import BANDS, Extent, GreyRanges

MAX_PIXELS = 64_000_000
_MAX_CHANNELS = 4  # MAX_PIXELS assumes at most this many. A file with more bands must be smaller.
_PILLOW_FORMATS = ("AVIF", "BMP", "GIF", "HEIF", "JPEG", "PNG", "PPM", "WEBP")
FORMATS = (*_PILLOW_FORMATS, "DICOM", "TIFF")
_GREY_MODES = ("1", "L", "LA", *deep_files.GREY_KINDS)
_LARGEST_EXACT_SIDE = 64
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

pillow_heif.register_heif_opener()


class BrokenImage(Exception):
    """A file that cannot be read as an image. The message says why."""


class UnclearBands(BrokenImage):
    """A file that is intact, but cannot be read with the current --bands."""


@dataclass(frozen=True, slots=True)
class FileFacts:
    """What a file's header says. The height and width are those after EXIF rotation."""

    format: str  # One of FORMATS.
    height: int
    width: int
    channels: int  # 1 or 3.
    jpeg_tables: str | None = None  # A digest, equal for equal quantisation tables.
    camera: str | None = None  # EXIF's make and model, or DICOM's scanner.
    view: str | None = None  # DICOM's view position, such as AP or PA.
    deep: bool = False  # Whether it has over 8 bits a channel and no display window of its own.


@contextmanager
def quiet_decoders() -> Iterator[None]:
    """Silences decoders' warnings, which may quote private metadata. Use it in the main thread."""
    loggers = [logging.getLogger(name) for name in ("PIL", "pydicom", "tifffile")]
    silence = logging.NullHandler()
    propagating = [logger.propagate for logger in loggers]
    for logger in loggers:
        logger.addHandler(silence)
        logger.propagate = False
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        for logger, propagate in zip(loggers, propagating, strict=True):
            logger.removeHandler(silence)
            logger.propagate = propagate


def read_facts(path: Path | str, bands: Sequence[float] = ()) -> FileFacts:
    """Reads only the file's header. Raises BrokenImage."""
    with _opened(path) as file:
        if dicom.is_dicom(file):
            header = _dicom_header(file)
            shape = (header.height, header.width, header.channels)
            return FileFacts(
                "DICOM", *shape, camera=header.scanner or None, view=header.view or None
            )
        tables = None
        if tiff.is_tiff(file):
            stored = _tiff_header(file)
            name, height, width = "TIFF", stored.height, stored.width
            channels, kind = stored.channels(bands), stored.kind
            exif: Mapping[str, Any] = stored.exif
        else:
            image = _pillow_header(file)
            name = "JPEG" if image.format == "MPO" else str(image.format)
            height, width = image.height, image.width
            channels, kind = 1 if image.mode in _GREY_MODES else 3, deep_files.kind_of(image)
            # Image.getexif would decode a whole PNG to look for metadata behind the pixels.
            exif = _exif(image) if image.format != "PNG" or "exif" in image.info else {}
            tables = getattr(image, "quantization", None)
        turned = exif.get("Orientation") in (5, 6, 7, 8)
        camera = " ".join(str(exif.get(tag, "")).strip("\0 ") for tag in ("Make", "Model"))
        return FileFacts(
            format=name,
            height=width if turned else height,
            width=height if turned else width,
            channels=channels,
            jpeg_tables=_digest(*map(tuple, tables.values())) if tables else None,
            camera=camera.strip() or None,
            deep=kind is not None,
        )


@lru_cache
def _digest(*tables: tuple[int, ...]) -> str:
    return files.digest(tables)


def read_shape(path: Path | str) -> tuple[int, int, int]:
    """Returns the height, width and channels that a viewer would show, from the header alone."""
    facts = read_facts(path)
    return facts.height, facts.width, facts.channels


def read_extent(path: Path | str, bands: Sequence[float] = ()) -> Extent:
    """Returns the range of values in a file of over 8 bits a channel."""
    with _opened(path) as file:
        if tiff.is_tiff(file):
            return _tiff_header(file).samples(bands).extent()
        return deep_files.read_samples(_pillow_header(file), file).extent()


def read_patient(path: Path | str) -> str:
    """Returns a DICOM file's patient id, or "" for other files. Never show or store the id."""
    with _opened(path) as file:
        return dicom.read_header(file).patient if dicom.is_dicom(file) else ""


def read_image(
    path: Path | str, shape: tuple[int, ...], grey_ranges: GreyRanges | None = None
) -> np.ndarray:
    """Returns uint8 pixels of `shape`: upright, 8-bit, sRGB and opaque.

    `grey_ranges` is `Dataset.grey_ranges`. Without it, a file of over 8 bits is scaled by the range
    of its own values.
    """
    with _opened(path) as file:
        return fit(as_shown(file, grey_ranges or {}, least_jpeg_side(shape)), shape)


def least_jpeg_side(shape: Sequence[int]) -> int | None:
    """Returns the smallest side at which a JPEG may be decoded for `shape`, or None for full size.

    Decoding at a reduced scale is several times faster on large photographs, and changes pixels by
    about one grey level.
    """
    side = max(shape[:2])
    return 2 * side if side > _LARGEST_EXACT_SIDE else None


def read_original(path: Path | str, grey_ranges: GreyRanges | None = None) -> np.ndarray:
    """Like `read_image`, but at the file's own size. Returns uint8 [H, W, 1 or 3]."""
    with _opened(path) as file:
        image = as_shown(file, grey_ranges or {})
        return fit(image, (image.height, image.width, 1 if image.mode in _GREY_MODES else 3))


def fit(image: Image.Image, shape: tuple[int, ...]) -> np.ndarray:
    """Resizes the whole image. Cropping could cut off the very corner that holds a shortcut."""
    height, width, channels = shape
    image = image.convert("L" if channels == 1 else "RGB")
    return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR)).reshape(shape)


def to_pillow(pixels: np.ndarray) -> Image.Image:
    """Converts uint8 [H, W, 1 or 3] pixels to a Pillow image."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


@contextmanager
def _opened(path: Path | str) -> Iterator[IO[bytes]]:
    """Opens a file, and raises BrokenImage for any error in reading it."""
    try:
        with open(path, "rb") as file:
            yield file
    except Image.DecompressionBombError:
        raise UserError(
            f"{path} has over {MAX_PIXELS:,} pixels, which is the limit. Shrink or remove it."
        ) from None
    except FileNotFoundError:
        raise BrokenImage("no such file") from None
    except UnidentifiedImageError:
        supported = ", ".join(sorted(FORMATS))
        raise BrokenImage(f"not an image in a supported format ({supported})") from None
    except tiff.WrongBands as error:
        raise UnclearBands(str(error)) from None
    except dicom.UnreadableDicom as error:
        raise BrokenImage(str(error)) from None
    except Exception as error:  # Decoders raise errors of every type on damaged bytes.
        raise BrokenImage(f"cannot be read: {' '.join(str(error).split())}") from None


def _check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise Image.DecompressionBombError


def _pillow_header(file: IO[bytes]) -> Image.Image:
    Image.init()
    image = Image.open(file, formats=[name for name in _PILLOW_FORMATS if name in Image.OPEN])
    _check_size(image.height, image.width)
    return image


def _tiff_header(file: IO[bytes]) -> tiff.Tiff:
    header = tiff.Tiff(file)
    _check_size(header.height, header.width * max(1, header.depth // _MAX_CHANNELS))
    return header


def _dicom_header(file: IO[bytes]) -> dicom.DicomHeader:
    header = dicom.read_header(file)
    _check_size(header.height, header.width)
    file.seek(0)
    return header


def _exif(image: Image.Image) -> Mapping[str, Any]:
    """Reads the three EXIF tags that are used. Damaged tags are ignored, as viewers ignore them."""
    found = {}
    for name in ("Orientation", "Make", "Model"):
        with suppress(Exception):
            found[name] = image.getexif()[ExifTags.Base[name]]
    return found


def as_shown(
    file: IO[bytes], grey_ranges: GreyRanges, least_side: int | None = None
) -> Image.Image:
    """Decodes a file to an upright, opaque sRGB image. See `least_jpeg_side` for `least_side`."""
    if dicom.is_dicom(file):
        _dicom_header(file)
        return Image.fromarray(dicom.read_pixels(file))
    if tiff.is_tiff(file):
        header = _tiff_header(file)
        image = deep_files.in_eight_bits(header.samples(grey_ranges.get(BANDS, ())), grey_ranges)
        profile, orientation = header.profile, header.exif.get("Orientation", 1)
    else:
        image = stored = _pillow_header(file)
        profile = stored.info.get("icc_profile")
        if least_side and stored.format in ("JPEG", "MPO"):
            stored.draft(None, (least_side, least_side))
        if deep_files.kind_of(stored):
            image = deep_files.in_eight_bits(deep_files.read_samples(stored, file), grey_ranges)
        image.load()
        orientation = _exif(stored).get("Orientation", 1)
    # ImageOps.exif_transpose also rewrites the other tags, and fails on one that is mistyped.
    if (turn := _UPRIGHT.get(cast(int, orientation))) is not None:
        image = image.transpose(turn)
    if image.has_transparency_data:
        image = transparency.flattened(image)
    if profile and image.mode in ("RGB", "CMYK"):
        with suppress(ImageCms.PyCMSError):  # Viewers ignore a damaged profile too.
            srgb = ImageCms.createProfile("sRGB")
            converted = ImageCms.profileToProfile(
                image, io.BytesIO(profile), srgb, outputMode="RGB"
            )
            image = converted or image
    return image
