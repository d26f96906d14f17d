"""The report's pictures. Their labels stay text, which the browser can draw in any script."""

import base64
import io
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from shortcut_core.report.page import Picture, Sheet

Lines = Mapping[str, tuple[Sequence[Any], Sequence[float]]]
_SMALL_SIDE = 64
_PHOTO_COLUMNS = 6
_PHOTO_SIDE = 280
_STYLE: Any = {
    "text.parse_math": False,  # A dollar sign in a label stays a dollar sign.
    "svg.fonttype": "none",
    "svg.hashsalt": "",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


@contextmanager
def _canvas(width: float, height: float) -> Iterator[Figure]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        yield Figure((width, height), layout="constrained")


def _data_url(kind: str, content: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"


def _picture(figure: Figure, caption: str) -> Picture:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", bbox_inches="tight", metadata={"Date": None, "Creator": None})
    return Picture(caption, _data_url("svg+xml", svg))


def image_url(pixels: np.ndarray) -> str:
    """A data URL of a uint8 image [H, W, C]: a PNG if it is small, or else a reduced JPEG."""
    image, content = Image.fromarray(np.repeat(pixels, 3 // pixels.shape[2], 2)), io.BytesIO()
    if max(image.size) <= _SMALL_SIDE:
        image.save(content, "PNG")
        return _data_url("png", content)
    image.thumbnail((_PHOTO_SIDE, _PHOTO_SIDE))
    image.save(content, "JPEG", quality=88, subsampling=0)
    return _data_url("jpeg", content)


def heat(maps: np.ndarray) -> np.ndarray:
    """Colours [N, H, W] magnitudes, scaling each map by its own maximum."""
    peaks = np.maximum(maps.max((1, 2), keepdims=True), np.finfo(np.float32).tiny)
    return matplotlib.colormaps["inferno"](maps / peaks, bytes=True)[..., :3]


def image_grid(caption: str, rows: Mapping[str, np.ndarray], titles: Sequence[str] = ()) -> Sheet:
    """Named rows of uint8 images [N, H, W, C]. A row of large images is cut to six."""
    large = any(max(images.shape[1:3]) > _SMALL_SIDE for images in rows.values())
    shown = slice(_PHOTO_COLUMNS if large else None)
    sources = {name: [image_url(image) for image in images[shown]] for name, images in rows.items()}
    return Sheet(caption, sources, titles[shown])


def line_charts(
    caption: str, x_label: str, panels: Mapping[str, Lines], joined: bool = True
) -> Picture:
    """Draws a panel for each quantity. Lines with the same name have the same colour."""
    names = list(dict.fromkeys(name for lines in panels.values() for name in lines))
    columns = 2 if len(panels) == 4 else min(3, len(panels))
    rows = math.ceil(len(panels) / columns)
    with _canvas(min(9.8, 1.8 + 4 * columns), 2.8 * rows) as figure:
        handles = {}
        for index, (quantity, lines) in enumerate(panels.items()):
            axes = figure.add_subplot(rows, columns, index + 1, xlabel=x_label, ylabel=quantity)
            axes.grid(alpha=0.25)
            for name, (x, y) in lines.items():
                color = f"C{names.index(name) % 10}"
                [handles[name]] = axes.plot(
                    x, y, "o-" if joined else "o", color=color, ms=3 if joined else 6
                )
            if axes.xaxis.have_units():  # The values are names, which would overlap if horizontal.
                axes.tick_params("x", labelrotation=60)
        figure.legend(handles.values(), handles, loc="outside right upper", frameon=False)
        return _picture(figure, caption)


def heatmaps(
    caption: str, panels: Mapping[str, np.ndarray], rows: Sequence[str], x_label: str, low: float
) -> Picture:
    """Stacked [rows, columns] tables of values from `low` to 1."""
    with _canvas(9, 0.3 + len(panels) * (0.6 + 0.22 * len(rows))) as figure:
        grid = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
        for axes, (title, values) in zip(grid, panels.items(), strict=True):
            shown = axes.imshow(values, vmin=low, vmax=1, aspect="auto", interpolation="none")
            axes.set_yticks(range(len(rows)), rows)
            axes.set_title(title, loc="left")
            axes.locator_params("x", integer=True)
        grid[-1].set_xlabel(x_label)
        figure.colorbar(shown, ax=list(grid), label="accuracy")
        return _picture(figure, caption)
