"""Reads DICOM files as a viewer shows them. Only the header fields that are named here are used.

pydicom's errors can quote a header's private values, so their text is never passed on.
"""

from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from shortcut_core.data.images.deep_grey import to_bytes


class UnreadableDicom(Exception):
    """A DICOM file that cannot be read. The message says why, without quoting the file."""


@dataclass(frozen=True, slots=True)
class DicomHeader:
    """The header fields in use. `patient` only groups images, and is never shown or stored."""

    height: int
    width: int
    channels: int
    scanner: str
    view: str
    patient: str


def is_dicom(file: IO[bytes]) -> bool:
    """Whether an open file has DICOM's signature. The file is left at its start."""
    start = file.read(132)
    file.seek(0)
    return start[128:] == b"DICM"


def read_header(file: IO[bytes]) -> DicomHeader:
    """Reads the header. Raises UnreadableDicom unless the file holds exactly one image."""
    import pydicom

    try:
        stored = pydicom.dcmread(file, stop_before_pixels=True)
        frames = int(stored.get("NumberOfFrames") or 1)
        maker = (_text(stored, "Manufacturer"), _text(stored, "ManufacturerModelName"))
        header = DicomHeader(
            height=int(stored.get("Rows") or 0),
            width=int(stored.get("Columns") or 0),
            channels=1 if _text(stored, "PhotometricInterpretation").startswith("MONO") else 3,
            scanner=" ".join(maker).strip(),
            view=_text(stored, "ViewPosition"),
            patient=_text(stored, "PatientID"),
        )
    except Exception:  # A damaged header raises errors of many types.
        raise UnreadableDicom("a damaged DICOM file") from None
    if not header.height or not header.width:
        raise UnreadableDicom("a DICOM file that holds no picture")
    if frames > 1:
        raise UnreadableDicom(f"a DICOM file of {frames} frames; save the one that you want")
    return header


def read_pixels(file: IO[bytes]) -> np.ndarray:
    """Returns uint8 [H, W] or [H, W, 3], rescaled, windowed and inverted as a viewer would."""
    import pydicom
    from pydicom.pixels import get_decoder

    reason = "a DICOM file whose pixels cannot be decoded"
    try:
        stored = pydicom.dcmread(file)
        decoder = get_decoder(stored.file_meta.TransferSyntaxUID)
        # A decoder may support a compression but not all its bit depths, as with 12-bit JPEG.
        if any("pylibjpeg" in missing for missing in decoder.missing_dependencies):
            reason = (
                "a compressed DICOM file that no installed decoder reads; "
                "try: pip install 'pylibjpeg[all]'"
            )
        return _shown(stored)
    except Exception:  # Each decoder raises its own types of error on damaged pixels.
        raise UnreadableDicom(reason) from None


def _text(stored: Any, keyword: str) -> str:
    return str(stored.get(keyword) or "").strip()


def _first(value: Any) -> float:
    """Returns the first of several windows, which is the one that viewers open with."""
    return float(np.ravel(value)[0])


def _shown(stored: Any) -> np.ndarray:
    from pydicom.pixels import apply_color_lut

    values, interpretation = stored.pixel_array, stored.PhotometricInterpretation
    if interpretation == "PALETTE COLOR":
        colors = apply_color_lut(values, stored)[..., :3]
        return to_bytes(colors, 0, 255 if colors.max() <= 255 else 65535)
    if values.ndim == 3:  # pydicom has converted YBR to RGB.
        return to_bytes(values, 0, 2**stored.BitsStored - 1)
    padding = _padding(values, stored)
    grey = _windowed(values, padding, stored)
    return np.where(padding, np.uint8(0), 255 - grey if interpretation == "MONOCHROME1" else grey)


def _padding(values: np.ndarray, stored: Any) -> np.ndarray:
    """Returns the mask of padding pixels (DICOM PS3.3, C.7.5.1.1.2)."""
    given = [stored.get(keyword) for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    # The cast corrects files that store a negative value as unsigned.
    limits = np.array([limit for limit in given if isinstance(limit, int)]).astype(values.dtype)
    if not limits.size:
        return np.zeros(values.shape, bool)
    return (limits.min() <= values) & (values <= limits.max())


def _windowed(values: np.ndarray, padding: np.ndarray, stored: Any) -> np.ndarray:
    """The value-of-interest transform of DICOM PS3.3, C.11.2."""
    from pydicom.pixels import apply_modality_lut, apply_voi

    values = apply_modality_lut(values, stored)
    if stored.get("VOILUTSequence"):
        bits = stored.VOILUTSequence[0].LUTDescriptor[2]
        return to_bytes(apply_voi(np.rint(values).astype(np.int64), stored), 0, 2**bits - 1)
    if stored.get("WindowCenter") is not None and stored.get("WindowWidth"):
        center, width = _first(stored.WindowCenter), _first(stored.WindowWidth)
        function = _text(stored, "VOILUTFunction")
        if function == "SIGMOID":
            return to_bytes(np.tanh(2 * (values - center) / width), -1, 1)
        span = width if function == "LINEAR_EXACT" else max(width - 1, 0.5)
        return to_bytes(values, center - width / 2, center - width / 2 + span)
    if stored.get("BitsStored") == 8 and values.dtype == np.uint8:
        return values
    picture = values if padding.all() else values[~padding]
    low, high = float(picture.min()), float(picture.max())
    return to_bytes(values, low, high if high > low else low + 1)
