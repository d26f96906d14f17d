"""A user's model of any format, as a function of arrays with what is known of its input."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shortcut_core.base.errors import UserError
from shortcut_core.models.loaders.inner_scaling import Front


@dataclass(frozen=True)
class Runner:
    """`run` takes images [N, H, W, C] of `dtype`, and gives each output by its name."""

    run: Callable[[np.ndarray], Mapping[str, Any]]
    shape: tuple[int | None, int | None, int | None]  # None where the model leaves it open.
    dtype: np.dtype[Any] | None  # None for a function, whose input type is unknown.
    identity: str | None  # A digest of its files.
    channels_first: bool = False  # Whether the model itself takes [N, C, H, W], as in PyTorch.
    front: Front | None = None


def image_runner(
    call: Callable[[np.ndarray], Mapping[str, Any]],
    call_front: Callable[[np.ndarray], Any],
    shape: Sequence[int | None] | None,
    dtype: np.dtype[Any],
    identity: str,
    channels_first: bool = False,
) -> Runner:
    """Wraps a model whose input has `shape`: channels last, first or absent; any batch size.

    `call_front` runs the operations before its first convolution or dense layer. `channels_first`
    gives the layout where `shape` leaves the channels open.
    """
    shape = (None,) * 4 if shape is None else tuple(shape)
    size: tuple[int | None, int | None, int | None]
    if len(shape) == 3 and shape[2] not in (1, 3):
        size, axes = (shape[1], shape[2], 1), None
    elif len(shape) == 4 and shape[3] in (1, 3):
        size, axes = (shape[1], shape[2], shape[3]), (0, 1, 2, 3)
    elif len(shape) == 4 and (shape[1] in (1, 3) or channels_first):
        size, axes = (shape[2], shape[3], shape[1]), (0, 3, 1, 2)
    elif len(shape) == 4 and shape[3] is None:
        size, axes = (shape[1], shape[2], None), (0, 1, 2, 3)
    else:
        raise UserError(
            f"The model takes {shape}. It must take one batch of images with 1 or 3 channels."
        )
    batch = shape[0]

    def arranged(images: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(images[..., 0] if axes is None else images.transpose(axes))

    def front(images: np.ndarray) -> np.ndarray:
        return call_front(arranged(images[:1]).repeat(batch or 1, 0).astype(dtype))

    def run(images: np.ndarray) -> Mapping[str, Any]:
        images = arranged(images)
        if not batch:
            return call(images)
        count = len(images)
        padded = np.concatenate([images, np.repeat(images[-1:], -count % batch, 0)])
        parts = [call(part) for part in np.split(padded, len(padded) // batch)]
        return {
            name: np.concatenate([_with_batch_axis(part[name], batch) for part in parts])[:count]
            for name in parts[0]
        }

    return Runner(run, size, dtype, identity, axes == (0, 3, 1, 2), front)


def function_runner(function: Callable[[np.ndarray], Any]) -> Runner:
    """Wraps a Python function that gives an array, or a tuple or dict of arrays."""

    def run(images: np.ndarray) -> Mapping[str, Any]:
        outputs = function(images)
        if isinstance(outputs, Mapping):
            return {str(name): value for name, value in outputs.items()}
        if isinstance(outputs, tuple):
            return {f"output_{index}": value for index, value in enumerate(outputs)}
        return {"output": outputs}

    return Runner(run, (None, None, None), None, None)


def _with_batch_axis(values: Any, batch: int) -> np.ndarray:
    """Restores the batch axis, which a model that takes one image at a time may drop."""
    values = np.asarray(values)
    return values[None] if batch == 1 and values.shape[:1] != (1,) else values
