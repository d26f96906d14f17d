"""The centre crop that a user's model is deployed with. Importing this loads no TensorFlow."""

import dataclasses
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from shortcut_core.base.progress import bar
from shortcut_core.base.resources import usable_cores
from shortcut_core.base.rows import slices
from shortcut_core.config.data import DataConfig
from shortcut_core.data.cache import hold
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.data.images import reading

FILE = "crop.json"
"""Holds the Crop of an export that was trained on cropped images."""
_LARGEST_ZOOM = 4


@dataclass(frozen=True)
class Crop:
    """Resizes an image to a box, then takes a centre crop of the model's input size.

    Attributes:
      zoom: The box's height and width, as multiples of the input's.
      mode: timm's `crop_mode`. `center` keeps the aspect ratio and covers the box, `border` keeps
        it and fits inside the box, and `squash` stretches the image to the box.
      resample: Pillow's code for the resampling filter.
      rounds: Whether half of an odd margin is rounded as torchvision does. If not, it is rounded
        down.
      fill: The colour of any area that the image does not cover.
    """

    zoom: tuple[float, float] = (1.0, 1.0)
    mode: str = "center"
    resample: int = Image.Resampling.BILINEAR.value
    rounds: bool = True
    fill: tuple[int, ...] = (0, 0, 0)

    def __post_init__(self) -> None:
        Image.Resampling(self.resample)
        if self.mode not in ("center", "border", "squash"):
            raise ValueError(f"there is no crop_mode {self.mode!r}")
        if not all(1 / _LARGEST_ZOOM <= zoom <= _LARGEST_ZOOM for zoom in self.zoom):
            raise ValueError(f"a crop must be within {_LARGEST_ZOOM} times the resized image")

    def box(self, shape: tuple[int, ...]) -> tuple[int, int]:
        """Returns the box's height and width, for a model input of `shape`."""
        return round(self.zoom[0] * shape[0]), round(self.zoom[1] * shape[1])

    def apply(self, pixels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """Crops a whole image to uint8 pixels of `shape`."""
        size, own = self.box(shape), pixels.shape[:2]
        if self.mode != "squash":
            choose = max if self.mode == "center" else min
            axis = choose((0, 1), key=lambda axis: size[axis] / own[axis])
            size = (
                max(1, size[axis] * own[0] // own[axis]),
                max(1, size[axis] * own[1] // own[axis]),
            )
        margins = [(whole - kept) / 2 for whole, kept in zip(size, shape[:2], strict=True)]
        top, left = (round(m) if self.rounds and m > 0 else int(m) for m in margins)
        resized = reading.to_pillow(pixels).convert("RGB").resize(size[::-1], self.resample)
        kept = Image.new("RGB", (shape[1], shape[0]), tuple(self.fill))
        kept.paste(resized, (-left, -top))
        return reading.fit(kept, shape)


@dataclass(frozen=True)
class CroppedDataset(Dataset):
    """A dataset whose images went through `crop`. A model trained on it needs the same crop."""

    crop: Crop = field(default_factory=Crop)


def has_files(split: Split) -> bool:
    """Returns whether the images have files, and so can be read again at their full size."""
    return split.names is not None and all(map(os.path.isfile, split.names))


def cropped_dataset(
    dataset: Dataset, crop: Crop, shape: tuple[int, ...], settings: DataConfig
) -> CroppedDataset:
    """Crops every split, from the images' files if they have any, or else from their pixels."""

    def cropped(split: Split) -> Split:
        names = split.names if has_files(split) else None

        def one(index: int) -> np.ndarray:
            if names is None:
                return crop.apply(split.images[index : index + 1][0], shape)
            return crop.apply(reading.read_original(names[index], dataset.grey_ranges), shape)

        parts = bar(slices(len(split), 256), "Cropping images")
        with reading.quiet_decoders(), ThreadPoolExecutor(min(8, usable_cores())) as pool:
            pixels = (np.stack(list(pool.map(one, range(len(split))[part]))) for part in parts)
            images = hold(pixels, settings)
        digests = Split.of(images, split.labels).digests
        return dataclasses.replace(split, images=images, digests=digests)

    height, width = crop.box(shape)
    note = (
        "As the model's configuration states, each image is resized for a box of "
        f"{height}x{width} px, then centre-cropped to {shape[0]}x{shape[1]} px."
    )
    values = {f.name: getattr(dataset, f.name) for f in dataclasses.fields(dataset)}
    for kind in ("splits", "leaked"):
        values[kind] = {name: cropped(split) for name, split in values[kind].items()}
    values["notes"] = (*dataset.notes, note)
    return CroppedDataset(**values, crop=crop)
