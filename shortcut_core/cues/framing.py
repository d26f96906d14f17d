"""`framing`: how much of the picture the subject fills.

Cropping a sample of the images gives the direction in which zooming moves an encoder's features.
The measure is each image's position along that direction. It needs no mask of the subject, so it
also works for scans and faces.
"""

from functools import partial

import numpy as np
from PIL import Image

from shortcut_core.base.rows import Rows
from shortcut_core.cues.cue import (
    Cue,
    Evidence,
    Features,
    Measure,
    NotMeasurable,
    Precedence,
    Reading,
)
from shortcut_core.data.dataset import Split
from shortcut_core.data.images.pixels import middle
from shortcut_core.data.images.reading import to_pillow

_CROPPED_IMAGES = 120
_ZOOM = 1.35  # The zoom of those crops, which is the unit of the measure.
_MOST_ZOOM = 1.8
_SHRINKAGE = 1.0  # The ridge added to the covariance, in units of its mean variance.


def _resized(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    picture = to_pillow(image).resize((shape[1], shape[0]), Image.Resampling.BICUBIC)
    return np.asarray(picture).reshape(*shape[:2], -1)


def zoomed(image: np.ndarray, factor: float) -> np.ndarray:
    """Zooms in on the centre. A factor under 1 zooms out, padding by reflection."""
    if factor >= 1:
        return _resized(middle(image, 1 / factor), image.shape)
    rows, columns = (round(side * (1 / factor - 1) / 2) for side in image.shape[:2])
    return _resized(
        np.pad(image, [(rows, rows), (columns, columns), (0, 0)], "symmetric"), image.shape
    )


def _randomly_framed(image: np.ndarray, factor: float, rng: np.random.Generator) -> np.ndarray:
    """Zooms in at a random position. A factor under 1 zooms out, repeating the edge pixels."""
    sides = np.array(image.shape[:2])
    spare = np.abs(np.rint(sides / factor).astype(int) - sides)
    before = rng.integers(spare // 4, spare - spare // 4 + 1)
    if factor < 1:
        padded = np.pad(image, [*zip(before, spare - before, strict=True), (0, 0)], "edge")
        return _resized(padded, image.shape)
    (top, left), (bottom, right) = before, before + sides - spare
    return _resized(image[top:bottom, left:right], image.shape)


def _direction(encoder: Features, split: Split) -> np.ndarray:
    """Returns the linear discriminant of cropped and whole images, scaled so a crop adds 1.

    The whole images are blurred as much as enlarging blurs the crops. Otherwise blur would be
    mistaken for cropping.
    """
    some, features = (
        split.sample_by_content(_CROPPED_IMAGES).images[:],
        encoder.pooled(split.images),
    )
    smaller = middle(some[0], 1 / _ZOOM).shape
    whole = np.array([_resized(_resized(image, smaller), image.shape) for image in some])
    cropped = np.array([zoomed(image, _ZOOM) for image in some])
    move = np.mean(encoder.pooled(cropped) - encoder.pooled(whole), 0)
    covariance = np.cov(features, rowvar=False)
    covariance += np.eye(len(move)) * (_SHRINKAGE * covariance.diagonal().mean() + 1e-12)
    direction = np.linalg.solve(covariance, move)
    return direction / (direction @ move + 1e-12)


def _closeness(encoder: Features, direction: np.ndarray, images: Rows) -> np.ndarray:
    return (encoder.pooled(images) @ direction)[:, None].astype(np.float32)


def measure(evidence: Evidence) -> list[Reading]:
    """Measures how close to the camera each image's subject appears."""
    encoder = evidence.features or (evidence.words and evidence.words.encoder)
    if not encoder:
        raise NotMeasurable("Measuring the framing needs a pretrained --backbone.")
    images = evidence.split.images
    direction = _direction(encoder, evidence.split)
    closeness = partial(_closeness, encoder, direction)
    values = closeness(images)

    def factors(hosts: np.ndarray, donors: np.ndarray) -> np.ndarray:
        return np.clip(
            _ZOOM ** (closeness(donors) - closeness(hosts))[:, 0], 1 / _MOST_ZOOM, _MOST_ZOOM
        )

    def swap(hosts: np.ndarray, donors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.array(
            list(map(partial(_randomly_framed, rng=rng), hosts, factors(hosts, donors)))
        )

    def reframed(hosts: np.ndarray, donors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.array(list(map(zoomed, hosts, factors(hosts, donors))))

    # With two classes, "further" for one would only repeat "nearer" for the other.
    further = "show their subject from further away" if len(evidence.classes) > 2 else None
    measures = (
        Measure(
            "closeness",
            "are cropped tighter, or taken from nearer",
            further,
            float(np.median(values)),
        ),
    )
    return [
        Reading(
            measures,
            values,
            Precedence.FRAMING,
            swap=swap,
            test_edits=(reframed,),
            remeasure=closeness,
        )
    ]


CUE = Cue(
    name="framing",
    summary="One class is cropped tighter, or photographed from nearer",
    noun="the framing",
    advice="Crop all classes in the same way, or train with random crops and padding.",
    measure=measure,
    needs="a backbone",
    explains=(Precedence.QUALITY, Precedence.FILE_SHAPE),  # A crop is smaller, or was enlarged.
)
