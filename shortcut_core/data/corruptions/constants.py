"""The severity constants of CIFAR-10-C and Tiny-ImageNet-C (Hendrycks and Dietterich, 2019).

Each corruption has one tuple for each of its function's parameters, over severities 1 to 5.
"""

from collections.abc import Sequence

Constants = dict[str, list[tuple[float, ...]]]

_SNOWFLAKES: list[tuple[float, ...]] = [
    (0.1, 0.1, 0.15, 0.25, 0.3),
    (0.2, 0.2, 0.3, 0.3, 0.3),
    (1, 1, 1.75, 2.25, 1.25),
    (0.6, 0.5, 0.55, 0.6, 0.65),
    (8, 10, 10, 12, 14),
    (3, 4, 4, 6, 12),
]
_FOG_DECAY = (3, 3, 2.5, 2, 1.75)
_ZOOMS = (7, 12, 16, 21, 26)

CIFAR: Constants = {
    "gaussian_noise": [(0.04, 0.06, 0.08, 0.09, 0.10)],
    "shot_noise": [(500, 250, 100, 75, 50)],
    "impulse_noise": [(0.01, 0.02, 0.03, 0.05, 0.07)],
    "defocus_blur": [(0.3, 0.4, 0.5, 1, 1.5), (0.4, 0.5, 0.6, 0.2, 0.1)],
    "glass_blur": [(0.05, 0.25, 0.4, 0.25, 0.4), (1, 1, 1, 1, 1), (1, 1, 1, 2, 2)],
    "motion_blur": [(6, 6, 6, 8, 9), (1, 1.5, 2, 2, 2.5)],
    "zoom_blur": [_ZOOMS],
    "snow": [*_SNOWFLAKES, (0.95, 0.9, 0.9, 0.85, 0.8)],
    "frost": [(1, 1, 0.9, 0.85, 0.75), (0.2, 0.3, 0.4, 0.4, 0.45)],
    "fog": [(0.2, 0.5, 0.75, 1, 1.5), _FOG_DECAY],
    "brightness": [(0.05, 0.1, 0.15, 0.2, 0.3)],
    "contrast": [(0.75, 0.5, 0.4, 0.3, 0.15)],
    "elastic_transform": [
        (0, 0.05, 0.08, 0.1, 0.1),
        (0, 0.2, 0.06, 0.04, 0.03),
        (0.08, 0.07, 0.06, 0.05, 0.03),
    ],
    "pixelate": [(0.95, 0.9, 0.85, 0.75, 0.65)],
    "jpeg_compression": [(80, 65, 58, 50, 40)],
}

TINY_IMAGENET: Constants = {
    "gaussian_noise": [(0.04, 0.08, 0.12, 0.15, 0.18)],
    "shot_noise": [(250, 100, 50, 30, 15)],
    "impulse_noise": [(0.01, 0.02, 0.05, 0.08, 0.14)],
    "defocus_blur": [(0.5, 1, 1.5, 2.5, 3), (0.6, 0.1, 0.1, 0.01, 0.1)],
    "glass_blur": [(0.1, 0.5, 0.6, 0.7, 0.9), (1, 1, 1, 2, 2), (1, 1, 2, 1, 2)],
    "motion_blur": [(10, 10, 10, 10, 12), (1, 1.5, 2, 2.5, 3)],
    "zoom_blur": [_ZOOMS],
    "snow": [*_SNOWFLAKES, (0.8, 0.8, 0.7, 0.65, 0.6)],
    "frost": [(1, 0.9, 0.8, 0.75, 0.7), (0.3, 0.4, 0.45, 0.5, 0.55)],
    "fog": [(0.4, 0.7, 1, 1.5, 2), _FOG_DECAY],
    "brightness": [(0.1, 0.2, 0.3, 0.4, 0.5)],
    "contrast": [(0.4, 0.3, 0.2, 0.1, 0.05)],
    "elastic_transform": [
        (0, 0.05, 0.1, 0.1, 0.16),
        (0, 0.3, 0.08, 0.03, 0.03),
        (0.08, 0.06, 0.06, 0.03, 0.02),
    ],
    "pixelate": [(0.9, 0.8, 0.7, 0.6, 0.5)],
    "jpeg_compression": [(65, 58, 50, 40, 25)],
}


def constants_for(shape: Sequence[int]) -> tuple[str, Constants]:
    """The benchmark whose image size is nearest to (H, W, C), and its constants."""
    return ("CIFAR-10-C", CIFAR) if min(shape[:2]) <= 48 else ("Tiny-ImageNet-C", TINY_IMAGENET)
