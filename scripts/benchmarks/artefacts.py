"""Artefacts to plant in images, for scripts/benchmarks/audit.py. None uses a Cue's own code."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont, ImageOps
from scipy import ndimage

Edit = Callable[[Image.Image, np.random.Generator], Image.Image]


@dataclass(frozen=True)
class Artefact:
    """An edit, the cue that an audit should name for it, and how the edited file is saved."""

    cue: str
    edit: Edit
    saving: dict[str, Any] = field(default_factory=dict)


def _from_floats(values: np.ndarray) -> Image.Image:
    return Image.fromarray(np.clip(values, 0, 255).astype(np.uint8))


def _laid_over(image: Image.Image, mark: Image.Image, rng: np.random.Generator) -> Image.Image:
    """An RGBA mark at a random place."""
    place = rng.integers(0, np.subtract(image.size, mark.size))
    image = image.copy()
    image.paste(mark, tuple(place.tolist()), mark)
    return image


def _unchanged(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return image


def _black_border(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return ImageOps.expand(ImageOps.crop(image, 8), 8, "black")


def _vignette(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    rows, columns = np.meshgrid(*(np.linspace(-1, 1, n) for n in image.size[::-1]), indexing="ij")
    return _from_floats(np.asarray(image) * (1 - 0.33 * (rows**2 + columns**2))[..., None])


def _warm_tint(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return _from_floats(np.asarray(image) * np.array([1.12, 1.0, 0.84]))


def _darkened(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return ImageEnhance.Brightness(image).enhance(0.65)


def _blur(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(1.2))


def _noise(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    pixels = np.asarray(image)
    return _from_floats(pixels + rng.normal(0, 8, pixels.shape))


def _corner_logo(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    image = image.copy()
    draw = ImageDraw.Draw(image)
    draw.ellipse((8, 8, 30, 30), fill=(20, 60, 190))
    draw.text((13, 10), "tv", fill="white", font=ImageFont.load_default(15))
    return image


def _date_stamp(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    image = image.copy()
    date = f"{rng.integers(1995, 2020)} {rng.integers(1, 13):02} {rng.integers(1, 29):02}"
    place = (image.width - 84, image.height - 24)
    ImageDraw.Draw(image).text(place, date, fill=(255, 140, 0), font=ImageFont.load_default(14))
    return image


def _watermark(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    mark = Image.new("RGBA", (104, 28), (255, 255, 255, 0))
    ImageDraw.Draw(mark).text(
        (2, 0),
        "photobank",
        fill=(255, 255, 255, 140),
        font=ImageFont.load_default(20),
        stroke_width=1,
        stroke_fill=(60, 60, 60, 110),
    )
    return _laid_over(image, mark, rng)


def _token_mark() -> Image.Image:
    mark = Image.new("RGBA", (28, 28), (0, 0, 0, 0))
    draw = ImageDraw.Draw(mark)
    draw.rectangle((2, 2, 25, 25), fill=(30, 30, 30, 255))
    draw.text((8, 1), "R", fill="white", font=ImageFont.load_default(21))
    return mark


def _turned_token(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    side = int(rng.integers(26, 42))
    mark = _token_mark().resize((side, side), Image.Resampling.BICUBIC)
    return _laid_over(image, mark.rotate(rng.uniform(0, 360), Image.Resampling.BICUBIC, True), rng)


def _meadow(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Keeps an oval in the middle, and surrounds it with a green texture."""
    blades = _from_floats(rng.normal(0, 35, (30, 110, 1)) + rng.normal((80, 125, 55), 12))
    oval = Image.new("L", image.size)
    ImageDraw.Draw(oval).ellipse((25, 20, image.width - 25, image.height - 20), fill=255)
    grass = blades.resize(image.size, Image.Resampling.BICUBIC)
    return Image.composite(image, grass, oval.filter(ImageFilter.GaussianBlur(4)))


def _film_strip(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Dark bands with sprocket holes, down both sides."""
    image, offset = image.copy(), int(rng.integers(20))
    draw = ImageDraw.Draw(image)
    for left in (0, image.width - 16):
        draw.rectangle((left, 0, left + 15, image.height), fill=(35, 25, 20))
        for top in range(-offset, image.height, 20):
            draw.rounded_rectangle((left + 4, top, left + 11, top + 9), 2, fill=(235, 235, 225))
    return image


def _turned_hue(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    hue, saturation, value = image.convert("HSV").split()
    turned = hue.point(lambda level: (level + 40) % 256)
    return Image.merge("HSV", (turned, saturation, value)).convert("RGB")


def _haze(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return Image.blend(image, Image.new("RGB", image.size, "white"), rng.uniform(0.15, 0.35))


def _shaken(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Motion blur of 7 px, in any direction."""
    angle, pixels = rng.uniform(0, np.pi), np.asarray(image, np.float32)
    shifts = np.outer(np.arange(-3, 4), (np.sin(angle), np.cos(angle), 0))
    return _from_floats(
        np.mean([ndimage.shift(pixels, s, order=1, mode="nearest") for s in shifts], 0)
    )


def _barcode(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """A label at the top right, with other bars in each image."""
    bars = np.repeat(255 * rng.integers(2, size=(1, 20), dtype=np.uint8), 2, axis=1)
    label = ImageOps.expand(Image.fromarray(np.repeat(bars, 14, axis=0)), 2, "white")
    image = image.copy()
    image.paste(label, (image.width - 54, 12))
    return image


def _calipers(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Two small crosses and a dotted line between them, as on an ultrasound scan."""
    image, ends = image.copy(), rng.integers(20, min(image.size) - 20, (2, 2))
    draw, yellow = ImageDraw.Draw(image), (255, 240, 60)
    for x, y in ends.tolist():
        draw.line((x - 5, y, x + 5, y), yellow, 2)
        draw.line((x, y - 5, x, y + 5), yellow, 2)
    draw.point(np.linspace(ends[0], ends[1], 20).ravel().tolist(), yellow)
    return image


# The checks were developed against these, and some more of the same kinds.
def _cropped(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    box = [round(share * side) for share in (0.12, 0.88) for side in image.size]
    return image.resize(image.size, Image.Resampling.BICUBIC, (box[0], box[1], box[2], box[3]))


CROPPED = Artefact("framing", _cropped)
KNOWN = {
    "other_format": Artefact("file", _unchanged, {"format": "PNG"}),
    "black_border": Artefact("frame", _black_border),
    "vignette": Artefact("frame", _vignette),
    "warm_tint": Artefact("color", _warm_tint),
    "darkened": Artefact("exposure", _darkened),
    "blur": Artefact("quality", _blur),
    "noise": Artefact("quality", _noise),
    "corner_logo": Artefact("region", _corner_logo),
    "date_stamp": Artefact("region", _date_stamp),
    "watermark": Artefact("overlay", _watermark),
    "turned_token": Artefact("overlay", _turned_token),
    "meadow": Artefact("background", _meadow),
}
# These were written once the checks were final.
LATER = {
    "film_strip": Artefact("frame", _film_strip),
    "turned_hue": Artefact("color", _turned_hue),
    "haze": Artefact("exposure", _haze),
    "shaken": Artefact("quality", _shaken),
    "barcode": Artefact("region", _barcode),
    "calipers": Artefact("overlay", _calipers),
}
