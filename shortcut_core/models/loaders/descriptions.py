"""Reads a model's pixel scaling, image size, crop and classes from the files that come with it.

These are the preprocessor_config.json and config.json of transformers, Optimum and timm.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from shortcut_core.base import files
from shortcut_core.base.errors import UserError, first_line
from shortcut_core.models import crops
from shortcut_core.models.crops import Crop
from shortcut_core.models.input_ranges import Scaling

_LARGEST_UNIT_DEVIATION = 1.5  # A larger standard deviation refers to pixels in 0..255.
_LARGEST_SIDE = 4096
_CONVNEXT_UNCROPPED_SIDE = 384  # From this size, its processor resizes the whole image.
_PROCESSOR, _EXTRACTOR = "image_processor_type", "feature_extractor_type"


@dataclass(frozen=True)
class Description:
    """A model's preprocessing and class names. Whatever its files do not state is None."""

    scaling: Scaling | None = None
    size: tuple[int, int] | None = None
    channels: int | None = None
    classes: list[str] | None = None
    crop: Crop | None = None

    def filled_from(self, other: "Description") -> "Description":
        """A copy in which each field that is None is taken from `other`."""
        return Description(
            self.scaling or other.scaling,
            self.size or other.size,
            self.channels or other.channels,
            self.classes or other.classes,
            self.crop or other.crop,
        )


def describe(model: Path) -> Description:
    """Reads the files in a model's folder, or beside it. The hub keeps ONNX files in onnx/."""
    beside = model.absolute().parent
    folders = [model, beside, beside.parent] if beside.name == "onnx" else [model, beside]
    description = Description()
    for folder in folders:
        description = description.filled_from(_folder_description(folder))
    return description


def describe_export(model: Path) -> Description:
    """Reads the crop.json that RUN/models/NAME has if the model was trained on cropped images."""
    record = model.absolute().with_name(crops.FILE)
    if not record.is_file():
        return Description()
    try:
        return Description(crop=Crop(**files.read_json(record)))
    except (TypeError, ValueError):
        raise UserError(f"{record} is damaged. Copy it again from the run folder.") from None


def described_scaling(folder: Path) -> Scaling | None:
    """The pixel scaling that the files in this folder state. Its parent is not searched."""
    return _folder_description(folder).scaling


def class_names(stated: Mapping[Any, Any] | Sequence[Any]) -> list[str] | None:
    """Reads a list, or a map of outputs to names. A repeated name gets its output's number."""
    if isinstance(stated, Mapping):
        by_output = {int(output): name for output, name in stated.items()}
        stated = [by_output[output] for output in range(len(by_output))]
    if isinstance(stated, str):
        raise ValueError("the class names are not a list")
    if all(name == f"LABEL_{output}" for output, name in enumerate(stated)):
        return None  # What transformers writes when it was given no names.
    first = {str(name): output for output, name in reversed(list(enumerate(stated)))}
    return [
        name if first[name] == output else f"{name} ({output})"
        for output, name in enumerate(map(str, stated))
    ]


def image_size(stated: Any) -> tuple[int, int]:
    """(H, W) from one number, from [..., H, W], or from a size dictionary of transformers."""
    if isinstance(stated, Mapping):
        stated = stated.get("shortest_edge") or [stated["height"], stated["width"]]
    height, width = map(int, np.tile(stated, 2)[-2:])
    if not (0 < height <= _LARGEST_SIDE and 0 < width <= _LARGEST_SIDE):
        raise ValueError(f"an image's sides must be from 1 to {_LARGEST_SIDE:,}")
    return height, width


def _folder_description(folder: Path) -> Description:
    description = Description()
    for path in (folder / "preprocessor_config.json", folder / "config.json"):
        if not path.is_file() or (path.name == "config.json" and not _holds_an_object(path)):
            continue
        try:
            description = description.filled_from(_described(json.loads(path.read_bytes())))
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError) as error:
            raise UserError(
                f"{path} cannot be read as the model's settings: {first_line(error)}\n"
                "Correct it, or move it away from the model."
            ) from None
    return description


def _holds_an_object(path: Path) -> bool:
    """Many programs call a file config.json. One that is no JSON object is not a model's."""
    try:
        return isinstance(json.loads(path.read_bytes()), dict)
    except ValueError:
        return False


def _described(config: dict[str, Any]) -> Description:
    config = config | (config.get("pretrained_cfg") or {})  # timm's part.
    scaling = _transformers_scaling(config) or _timm_scaling(config)
    sizes = []
    if scaling or "model_type" in config:  # In other files, `size` may mean anything.
        sizes = ["crop_size"] if config.get("do_center_crop", True) else []
        sizes += ["size", "input_size", "image_size"]
    size = next((config[key] for key in sizes if config.get(key)), None)
    channels = config.get("num_channels")
    if np.shape(config.get("input_size", ())) == (3,):
        channels = min(config["input_size"])
    names = config.get("id2label") or config.get("label_names")
    return Description(
        scaling,
        image_size(size) if size else None,
        channels if channels in (1, 3) else None,
        class_names(names) if names else None,
        _stated_crop(config, image_size(size)) if size else None,
    )


def _stated_crop(config: dict[str, Any], size: tuple[int, int]) -> Crop | None:
    """How timm's evaluation transform, or an image processor, brings an image to `size`."""
    share = config.get("crop_pct")
    if "input_size" in config:
        if not share:
            return None
        resample = Image.Resampling[config.get("interpolation", "bilinear").upper()].value
        mean = np.broadcast_to(config.get("mean") or 0, 3).clip(0, 1)
        zoom = (int(size[0] / share) / size[0], int(size[1] / share) / size[1])
        mode = config.get("crop_mode") or "center"
        return Crop(zoom, mode, resample, fill=tuple(round(255 * level) for level in mean))
    stated, processor = config.get("size"), str(config.get(_PROCESSOR) or config.get(_EXTRACTOR))
    if not stated or not config.get("do_resize", True):
        return None
    if isinstance(stated, Mapping):
        keeps_proportions = "shortest_edge" in stated
    else:  # One number means the shorter side, except for BEiT and DeiT.
        keeps_proportions = isinstance(stated, int) and not processor.startswith(("Beit", "DeiT"))
    box = image_size(stated)
    if share:
        if processor.startswith("ConvNext") and box[0] >= _CONVNEXT_UNCROPPED_SIDE:
            return None
        box = int(box[0] / share), int(box[1] / share)
    elif not config.get("do_center_crop", "crop_size" in config):
        return None
    zoom, resample = (box[0] / size[0], box[1] / size[1]), int(config.get("resample", 2))
    return Crop(zoom, "center" if keeps_proportions else "squash", resample, rounds=False)


def _transformers_scaling(config: dict[str, Any]) -> Scaling | None:
    """An image processor rescales 0..255, normalises, and may then turn RGB to BGR."""
    flip = config.get("do_flip_channel_order", config.get("do_flip_channels"))
    normalizes = config.get("do_normalize", "image_mean" in config)
    if normalizes and not (config.get("image_mean") is not None and config.get("image_std")):
        return None
    if not normalizes and flip is None and not {"do_normalize", "do_rescale"} & config.keys():
        return None
    rescales = config.get("do_rescale", True)
    top = 255 * config.get("rescale_factor", 1 / 255) if rescales else 255
    mean = np.array(config["image_mean"] if normalizes else 0, float)
    deviation = np.array(config["image_std"] if normalizes else 1, float)
    if rescales and config.get("rescale_offset"):  # EfficientNet's subtracts 1.
        mean = mean + 1
    if config.get("include_top"):  # EfficientNet's divides by the deviation a second time.
        deviation = deviation * config["image_std"]
    if flip:
        mean, deviation = np.flip(mean), np.flip(deviation)
    return _standardizing(top, mean, deviation, bool(flip))


def _timm_scaling(config: dict[str, Any]) -> Scaling | None:
    if config.get("mean") is None or config.get("std") is None:
        return None
    mean, deviation = np.array(config["mean"], float), np.array(config["std"], float)
    return _standardizing(255 if deviation.max() > _LARGEST_UNIT_DEVIATION else 1, mean, deviation)


def _standardizing(
    top: float, mean: np.ndarray, deviation: np.ndarray, flip: bool = False
) -> Scaling:
    """Takes pixels in [0, 1] to `(top * pixels - mean) / deviation`."""
    is_valid = np.isfinite(top + mean + deviation).all() and np.all(deviation > 0)
    if not is_valid or not {mean.shape, deviation.shape} <= {(), (1,), (3,)}:
        raise ValueError("it needs a mean and a positive deviation, for 1 or 3 channels")
    return Scaling(_per_channel(top / deviation), _per_channel(-mean / deviation), flip)


def _per_channel(values: np.ndarray) -> float | list[float]:
    """One number if all the channels have the same value, so that it also suits grey images."""
    return float(values.flat[0]) if np.ptp(values) == 0 else values.tolist()
