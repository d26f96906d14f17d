"""Discs and pluses on a grey ground."""

import numpy as np
from PIL import Image, ImageDraw

RED, GREEN = (210, 40, 40), (40, 190, 40)


def shape(kind, color, rng, side=48, noise=0.0, smooth=False, ground=128):
    """One of a random size and place. With no `color` that is random too."""
    scale = 4 if smooth else 1
    image = Image.new("RGB", (scale * side,) * 2, (ground,) * 3)
    radius = scale * side * rng.uniform(0.18, 0.28)
    x, y = scale * side * rng.uniform(0.35, 0.65, 2)
    fill, draw = color or tuple(rng.integers(256, size=3).tolist()), ImageDraw.Draw(image)
    if kind == "disc":
        draw.ellipse((x - radius, y - radius, x + radius, y + radius), fill)
    else:
        draw.rectangle((x - radius, y - radius / 3, x + radius, y + radius / 3), fill)
        draw.rectangle((x - radius / 3, y - radius, x + radius / 3, y + radius), fill)
    pixels = np.asarray(image.resize((side, side), Image.Resampling.BOX))
    return np.clip(pixels + rng.normal(0, noise, pixels.shape), 0, 255).astype(np.uint8)


def shapes(first, second, count=60, seed=0, **drawing):
    """Images and labels of two classes, each a (kind, colour)."""
    rng = np.random.default_rng(seed)
    images = [shape(*own, rng, **drawing) for own in (first, second) for _ in range(count)]
    return np.array(images), np.repeat([0, 1], count)
