"""What a TFLite or ONNX file of ours says about itself, and the names of its input and outputs."""

import dataclasses
import json
from dataclasses import dataclass, field

from shortcut_core.data.images.deep_grey import BANDS, GreyRanges
from shortcut_core.models.crops import Crop
from shortcut_core.models.threshold import Threshold

INPUT = "images"  # uint8 [N, H, W, C]
PROBABILITIES = "probabilities"  # float32 [N, classes]
CLASS_INDEX = "class_index"  # int32 [N], with any threshold applied
KEY = "shortcut.json"  # A key of ONNX's metadata, or a file that is zipped onto the TFLite model.
_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Metadata:
    """The class names in output order, and how to read images and answers for the model."""

    classes: tuple[str, ...]
    threshold: Threshold | None = None
    crop: Crop | None = None  # If it was trained on centre crops, and not on whole images.
    grey_ranges: GreyRanges = field(default_factory=dict)  # Of 16-bit, DICOM or multi-band files.

    def to_json(self) -> str:
        """The text that the file stores under `KEY`."""
        return json.dumps({"format_version": _FORMAT_VERSION, **dataclasses.asdict(self)})

    @classmethod
    def from_json(cls, text: str | bytes) -> "Metadata":
        """Raises ValueError if the text is not what `to_json` writes."""
        try:
            stored = json.loads(text)
            if stored["format_version"] > _FORMAT_VERSION:
                raise ValueError("it was written by a newer version of divine-diffdiv")
            classes, threshold = tuple(map(str, stored["classes"])), stored["threshold"]
            if threshold and threshold["label"] not in classes:
                raise ValueError("its threshold is for a class that it does not have")
            return cls(
                classes,
                Threshold(threshold["label"], float(threshold["value"])) if threshold else None,
                Crop(**stored["crop"]) if stored["crop"] else None,
                {kind: _levels(kind, own) for kind, own in stored["grey_ranges"].items()},
            )
        except (AttributeError, KeyError, TypeError) as error:
            raise ValueError(f"its {KEY} is damaged") from error


def _levels(kind: str, stored: list[float]) -> list[float]:
    """The bands that are read, or the black and the white level of one kind of file."""
    if kind == BANDS:
        return [int(band) for band in stored]
    black, white = map(float, stored)
    if not black < white:
        raise ValueError("its black level is not below its white level")
    return [black, white]
