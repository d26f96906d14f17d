"""The input scalings that users' models may expect."""

from dataclasses import dataclass

import numpy as np

from shortcut_core.base.errors import UserError

_LIKELIEST_FIRST = ("unit", "byte", "imagenet", "signed", "standardized", "caffe")
_IN_PYTORCH = ("imagenet", "byte", "unit", "signed", "standardized", "caffe")
_COLOR_ONLY = ("imagenet", "caffe")


@dataclass(frozen=True)
class Scaling:
    """Maps images in [0, 1] to `images * scale + offset`, after turning RGB to BGR if `flip`."""

    scale: float | list[float]
    offset: float | list[float]
    flip: bool = False

    @property
    def needs_color(self) -> bool:
        """Whether it treats the three channels differently."""
        return self.flip or np.size(self.scale) > 1 or np.size(self.offset) > 1

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        """Returns the model's float32 input for uint8 `pixels`."""
        ordered = pixels[..., ::-1] if self.flip else pixels
        scale = (np.asarray(self.scale) / 255).astype(np.float32)
        return ordered * scale + np.asarray(self.offset, np.float32)


def usual_ranges(channels: int, channels_first: bool = False) -> list[str]:
    """Returns the input ranges that suit this number of channels, the likeliest first."""
    if channels != 3:
        return [name for name in _LIKELIEST_FIRST if name not in _COLOR_ONLY]
    return list(_IN_PYTORCH if channels_first else _LIKELIEST_FIRST)


def range_name(scaling: Scaling) -> str:
    """Returns the name of the standard range that equals `scaling`, or `config` if none does."""
    for name in ("unit", "byte", "signed", "imagenet"):
        usual = scaling_for(name, np.zeros((1, 1, 1, 3)))
        pairs = ((scaling.scale, usual.scale), (scaling.offset, usual.offset))
        if not scaling.flip and all(np.allclose(*pair, rtol=1e-4) for pair in pairs):
            return name
    return "config"


def scaling_for(input_range: str, data: np.ndarray) -> Scaling:
    """Returns a named range's scaling. `standardized` uses `data`, training images in [0, 1]."""
    if input_range == "config":
        raise UserError(
            "--input_range=config needs a preprocessor_config.json or config.json that states "
            "the scaling, beside the file of --model or --backbone. Choose another range."
        )
    if input_range in _COLOR_ONLY and data.shape[3] != 3:
        raise UserError(f"--input_range={input_range} needs colour images. Choose another range.")
    if input_range == "caffe":
        return Scaling(255.0, [-103.939, -116.779, -123.68], flip=True)
    if input_range == "standardized":
        mean, deviation = data.mean((0, 1, 2)), data.std((0, 1, 2)) + 1e-7
    else:
        mean, deviation = {
            "unit": (0.0, 1.0),
            "byte": (0.0, 1 / 255),
            "signed": (0.5, 0.5),
            "imagenet": (np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])),
        }[input_range]
    return Scaling((1 / np.asarray(deviation)).tolist(), (-np.asarray(mean) / deviation).tolist())
