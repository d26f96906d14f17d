"""Rounds layers' weights to int8 so that their outputs on calibration images change least.

Each output channel has its own scale. Inputs are rounded one after another, and each one's error is
made up for by the weights that are still to be rounded. This is GPTQ (Frantar et al., 2023) in the
form that needs no matrix inverse, LDLQ (Chee et al., 2023).
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from shortcut_core.base.randomness import generator
from shortcut_core.base.rows import slices

FEWEST_WEIGHTS = 4096  # A smaller layer stays in float32, as rounding it would save almost nothing.
_LARGEST = 127
_BLOCK = 1024  # Errors are made up for within blocks of so many inputs, which bounds the memory.
_POSITIONS = 256  # How many of an image's positions or tokens count towards a layer's statistics.
_DAMPING = 0.01  # Of the mean second moment. It keeps the corrections from overfitting.


@dataclass(frozen=True)
class Rounded:
    """Weights that are about `values * scales`, where the scales run along the first axis."""

    values: np.ndarray  # int8
    scales: np.ndarray  # float32 [outputs]


def round_layers(
    kernels: Sequence[np.ndarray], inputs: Iterable[Sequence[np.ndarray]]
) -> list[Rounded]:
    """Rounds each of a network's kernels.

    Args:
      kernels: A convolution's is [outputs, height, width, inputs], a dense layer's [outputs,
        inputs].
      inputs: For each calibration image, what each kernel is applied to, with the channels last.
    """
    rng = generator("rounding")
    blocks = [list(slices(kernel[0].size, _BLOCK)) for kernel in kernels]
    moments: list[list[np.ndarray]] = [[np.zeros((), np.float32) for _ in own] for own in blocks]
    for of_image in inputs:
        for kernel, given, parts, sums in zip(kernels, of_image, blocks, moments, strict=True):
            rows = _input_rows(given, kernel.shape, rng)
            for index, part in enumerate(parts):
                sums[index] = sums[index] + rows[:, part].T @ rows[:, part]
    found = []
    for kernel, parts, sums in zip(kernels, blocks, moments, strict=True):
        weights = kernel.reshape(len(kernel), -1)
        scales = np.abs(weights).max(1) / _LARGEST
        scales = np.where(scales < np.finfo(np.float32).tiny, 1, scales).astype(np.float32)
        steps = weights / scales[:, None]
        values = [round_steps(steps[:, part], own) for part, own in zip(parts, sums, strict=True)]
        found.append(Rounded(np.concatenate(values, 1).reshape(kernel.shape), scales))
    return found


def round_steps(steps: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """int8 values near `steps` [outputs, inputs], for inputs x with `moments` = sum of x x^T.

    It greedily minimises the sum of squares of (steps - values) x.
    """
    order = np.argsort(-np.diag(moments), kind="stable")  # The inputs that matter most go first.
    damped = moments[np.ix_(order, order)].astype(np.float64)
    damped += (_DAMPING * np.diag(damped).mean() or 1) * np.eye(len(order))
    upper = np.linalg.cholesky(damped[::-1, ::-1])[::-1, ::-1]  # damped = upper @ upper.T
    feedback = np.ascontiguousarray((upper / np.diag(upper)).T, np.float32)
    errors = np.empty(steps.shape[::-1], np.float32)
    values = np.empty(steps.shape, np.int8)
    for done, column in enumerate(order):
        wanted = steps[:, column] + feedback[done, :done] @ errors[:done]
        values[:, column] = np.clip(np.rint(wanted), -_LARGEST, _LARGEST)
        errors[done] = steps[:, column] - values[:, column]
    return values


def _input_rows(given: np.ndarray, shape: Sequence[int], rng: np.random.Generator) -> np.ndarray:
    """A sample of the vectors that a kernel of this shape is multiplied with, [rows, inputs]."""
    if len(shape) == 2:
        rows = given.reshape(-1, shape[1])
        return rows[rng.permutation(len(rows))[:_POSITIONS]]
    _, height, width, _ = shape
    padded = np.pad(given, [(0, 0), (height // 2,) * 2, (width // 2,) * 2, (0, 0)])
    windows = np.moveaxis(sliding_window_view(padded, (height, width), (1, 2)), 3, 5)
    chosen = rng.permutation(np.prod(windows.shape[:3]))[:_POSITIONS]
    return windows[np.unravel_index(chosen, windows.shape[:3])].reshape(len(chosen), -1)
