"""Artefacts that the benchmark plants in photographs.

Each takes an RGB image and a random generator, and returns a new image of the same size. They
share no code with the cues, so a repair cannot succeed by drawing the very same mark. The last
three have no fixed appearance, and no cue can plant them.
"""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

from shortcut_core.base.randomness import generator

Artefact = Callable[[Image.Image, np.random.Generator], Image.Image]

_OVERSAMPLING = 3


def _transparent_layer(image: Image.Image) -> tuple[Image.Image, ImageDraw.ImageDraw, int]:
    """A square layer to draw on, with its side. It is oversampled, so that lines are smooth."""
    side = _OVERSAMPLING * max(image.size)
    layer = Image.new("RGBA", (side, side))
    return layer, ImageDraw.Draw(layer), side


def _overlaid(image: Image.Image, layer: Image.Image) -> Image.Image:
    layer = layer.resize(image.size, Image.Resampling.BOX)
    return Image.alpha_composite(image.convert("RGBA"), layer).convert("RGB")


def watermark(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """A translucent word, at a different place in each image."""
    layer, draw, side = _transparent_layer(image)
    draw.text(
        (rng.uniform(0.02, 0.45) * side, rng.uniform(0.02, 0.8) * side),
        "STOCK",
        fill=(255, 255, 255, 210),
        font=ImageFont.load_default(0.16 * side),
        stroke_width=max(1, side // 100),
        stroke_fill=(0, 0, 0, 160),
    )
    return _overlaid(image, layer)


def stamp(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """A camera's date stamp in the lower right corner, with a different date in each image."""
    layer, draw, side = _transparent_layer(image)
    date = f"'0{rng.integers(10)} {rng.integers(1, 13):02} {rng.integers(1, 29):02}"
    draw.text(
        (0.97 * side, 0.96 * side),
        date,
        fill=(255, 140, 0, 255),
        font=ImageFont.load_default(0.14 * side),
        anchor="rs",
        stroke_width=max(1, side // 150),
    )
    return _overlaid(image, layer)


def border(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """A black border over the outer 5 to 9% of the picture."""
    width = max(1, round(rng.uniform(0.05, 0.09) * min(image.size)))
    return ImageOps.expand(ImageOps.crop(image, width), width, "black")


def tint(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """A strong warm cast, as from the wrong white balance."""
    gains = np.array([1.25, 0.95, 0.55]) * rng.uniform(0.95, 1.05, 3)
    return Image.fromarray(np.clip(np.asarray(image) * gains, 0, 255).astype(np.uint8))


def blur(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """A lens that is a little out of focus."""
    return image.filter(ImageFilter.GaussianBlur(rng.uniform(0.008, 0.012) * min(image.size)))


def hair(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Dark curved strands across the picture, no two alike."""
    layer, draw, side = _transparent_layer(image)
    along = np.linspace(0, 1, 24)[:, None]
    for _ in range(rng.integers(4, 8)):
        start, bend, end = rng.uniform(0, side, (3, 2))
        curve = (1 - along) ** 2 * start + 2 * along * (1 - along) * bend + along**2 * end
        draw.line(curve.ravel().tolist(), fill=(25, 15, 10, 230), width=max(1, side // 110))
    return _overlaid(image, layer)


def flare(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """A lens flare: a row of pale discs of random sizes and colours."""
    layer, draw, side = _transparent_layer(image)
    start, end = rng.uniform(0.1 * side, 0.9 * side, (2, 2))
    for centre in np.linspace(start, end, 5):
        red, green, blue = rng.integers(170, 256, 3).tolist()
        draw.circle(tuple(centre), rng.uniform(0.03, 0.09) * side, fill=(red, green, blue, 170))
    return _overlaid(image, layer)


def rain(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Short pale streaks all over the picture, at one random slant."""
    layer, draw, side = _transparent_layer(image)
    slant = rng.uniform(-0.5, 0.5)
    for x, y in rng.uniform(0, side, (70, 2)):
        length = rng.uniform(0.05, 0.12) * side
        ends = (x, y, x + slant * length, y + length)
        draw.line(ends, fill=(235, 235, 245, 170), width=max(1, side // 150))
    return _overlaid(image, layer)


ARTEFACTS: dict[str, Artefact] = {
    artefact.__name__: artefact
    for artefact in (watermark, stamp, border, tint, blur, hair, flare, rain)
}
CUE_OF_ARTEFACT = {
    "watermark": "overlay",
    "stamp": "region",
    "border": "frame",
    "tint": "color",
    "blur": "quality",
    "hair": "quality",
    "flare": "overlay",
    "rain": "quality",
}
"""The cue under which the audit reports each, or would."""


def plant(name: str, image: np.ndarray, digest: int) -> np.ndarray:
    """The uint8 RGB `image` with the named artefact, or with what the cue of that name plants.

    Its look depends only on the image's `digest`, so tasks and seeds share cached features.
    """
    from shortcut_core.cues.registry import CUES  # --help need not wait for SciPy.

    rng = generator("artefact", name, digest)
    if name in CUES and (own := CUES[name].plant):
        return own(image, rng)
    return np.asarray(ARTEFACTS[name](Image.fromarray(image), rng))
