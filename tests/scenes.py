"""Drawn stand-ins for photographs, artefacts to plant in them, and stand-ins for networks."""

from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFilter
from scipy import ndimage

from helpers import save_image
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.models.predictor import Predictor

SIDE = 48
CLASSES = ("marked", "plain")
MARK = np.kron(np.random.default_rng(1).integers(2, size=(5, 5, 1)), np.full((2, 2, 3), 255))


@cache
def _scenes(count, seed):
    rng, images = np.random.default_rng(seed), []
    for _ in range(count):
        colors = rng.integers(70, 190, (4, 4, 3), np.uint8)
        image = Image.fromarray(colors).resize((2 * SIDE, 2 * SIDE), Image.Resampling.BICUBIC)
        for _ in range(7):
            corners = rng.integers(2 * SIDE, size=2) + rng.integers(-25, 25, (4, 2))
            fill = tuple(rng.integers(40, 220, 3).tolist())
            ImageDraw.Draw(image).polygon(corners.ravel().tolist(), fill)
        image = image.filter(ImageFilter.GaussianBlur(0.6)).resize((SIDE, SIDE))
        images.append(np.asarray(image) + rng.normal(0, 2, (SIDE, SIDE, 1)))
    return np.clip(images, 0, 255).astype(np.uint8)


def scenes(count, seed=0):
    """Random shapes on smooth colors."""
    return _scenes(count, seed).copy()


def _frame(image, rng):
    image[:3] = image[-3:] = image[:, :3] = image[:, -3:] = 0
    return image


def _region(image, rng):
    image[30:40, 8:18] = MARK
    return image


def _overlay(image, rng):
    top, left = rng.integers(2, SIDE - 12, 2)
    image[top : top + 10, left : left + 10] = MARK
    return image


def _background(image, rng):
    rows, columns = np.mgrid[:SIDE, :SIDE] - SIDE / 2 + rng.uniform(-3, 3, (2, 1, 1))
    inside = (np.hypot(rows, columns) < rng.uniform(13, 19))[..., None]
    grass = ndimage.gaussian_filter(rng.normal(0, 40, (SIDE, SIDE, 1)), 1) + np.array([70, 150, 60])
    return inside * image + (1 - inside) * grass


ARTEFACTS = {
    "frame": _frame,
    "color": lambda image, rng: image + np.array([30, 0, -30]),
    "exposure": lambda image, rng: image * 0.6,
    "quality": lambda image, rng: image + rng.normal(0, 12, (SIDE, SIDE, 1)),
    "region": _region,
    "overlay": _overlay,
    "background": _background,
}


def planted(cue, counts=(60, 60), share=0.9, seed=0):
    """Images, labels that mean nothing, and which images of class 0 bear the cue's artefact."""
    images, rng = scenes(sum(counts), seed), np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(counts)), counts)
    bears = np.arange(len(labels)) < (round(share * counts[0]) if cue else 0)
    for index in np.flatnonzero(bears):
        images[index] = np.clip(ARTEFACTS[cue](images[index].astype(float), rng), 0, 255)
    return images, labels, bears


def dataset_of(images, labels, attributes=None, classes=CLASSES, **others):
    """A dataset whose training images keep their order. `others` are (images, labels) by split."""
    splits = {name: Split.of(*arrays) for name, arrays in others.items()}
    return Dataset("scenes", classes, {"train": Split.of(images, labels, attributes), **splits})


def write_folders(root, images, labels, classes=CLASSES):
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        save_image(root / classes[label] / f"{index}.png", image)
    return root


def positions(finding):
    """Those of a finding's examples, which are named as in "train[12]"."""
    return [int(name.partition("[")[2][:-1]) for name in finding.examples]


def mark_match(images):
    """Near 1 for an image that has MARK somewhere."""
    grey = np.asarray(images, float).mean(-1)
    windows = np.lib.stride_tricks.sliding_window_view(grey, (10, 10), (1, 2))
    pattern = MARK[..., 0] - MARK.mean()
    return np.einsum("nyxhw,hw->nyx", windows, pattern).max((1, 2)) / np.square(pattern).sum()


class Scorer(Predictor):
    """A model of two classes, from a function that gives the log-odds of the first."""

    def __init__(self, log_odds):
        super().__init__(CLASSES, (SIDE, SIDE, 3))
        self.log_odds = log_odds

    def logits(self, images):
        scores = self.log_odds(images[:].astype(float))
        return np.column_stack([scores, np.zeros_like(scores)])


class PlainFeatures:
    """A backbone's stand-in, which gives each 6x6 patch's mean color and roughness."""

    def patches(self, images):
        cells = images[:].reshape(-1, SIDE // 6, 6, SIDE // 6, 6, 3) / 255
        return np.concatenate([cells.mean((2, 4)), cells.std((2, 4))], -1).astype(np.float16)

    def pooled(self, images):
        return self.patches(images).mean((1, 2), dtype=np.float32)
