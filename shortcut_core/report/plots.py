"""The report's pictures."""

import base64
import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from shortcut_core.report.page import Picture

Lines = Mapping[str, tuple[Sequence[Any], Sequence[float]]]
_STYLE: Any = {
    "text.parse_math": False,  # A dollar sign in a label stays a dollar sign.
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


@contextmanager
def _canvas(width: float, height: float) -> Iterator[Figure]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        yield Figure((width, height), layout="constrained")


def _picture(figure: Figure, caption: str) -> Picture:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=100, bbox_inches="tight", metadata={"Software": None})
    return Picture(caption, base64.b64encode(png.getvalue()).decode())


def heat(maps: np.ndarray) -> np.ndarray:
    """Colours [N, H, W] magnitudes, each map against its own largest value."""
    peaks = np.maximum(maps.max((1, 2), keepdims=True), np.finfo(np.float32).tiny)
    return matplotlib.colormaps["inferno"](maps / peaks, bytes=True)[..., :3]


def image_grid(caption: str, rows: Mapping[str, np.ndarray], titles: Sequence[str] = ()) -> Picture:
    """Named rows of uint8 images [N, H, W, C], with a title above each column."""
    columns = max(len(images) for images in rows.values())
    height, width = next(iter(rows.values())).shape[1:3]
    gap = max(1, width // 14)
    sheet = np.full((len(rows), height + gap, columns, width + gap, 3), 255, np.uint8)
    for row, images in enumerate(rows.values()):
        sheet[row, :height, : len(images), :width] = images.transpose(1, 0, 2, 3)
    with _canvas(1.7 + 0.75 * columns, 0.4 + 0.75 * len(rows) * height / width) as figure:
        axes = figure.subplots()
        axes.imshow(sheet.reshape(len(rows) * (height + gap), -1, 3), interpolation="nearest")
        axes.set_yticks((np.arange(len(rows)) + 0.45) * (height + gap), list(rows))
        axes.set_xticks((np.arange(len(titles)) + 0.45) * (width + gap), [t[:10] for t in titles])
        axes.tick_params(length=0, labeltop=True, labelbottom=False)
        axes.spines[:].set_visible(False)
        return _picture(figure, caption)


def line_charts(
    caption: str, x_label: str, panels: Mapping[str, Lines], joined: bool = True
) -> Picture:
    """One panel a quantity. A line's name decides its colour in every panel."""
    names = list(dict.fromkeys(name for lines in panels.values() for name in lines))
    columns = 2 if len(panels) == 4 else min(3, len(panels))
    rows = -(-len(panels) // columns)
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
            if axes.xaxis.have_units():  # The values are names, which would overlap if level.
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
            shown = axes.imshow(values, vmin=low, vmax=1, aspect="auto", cmap="viridis")
            axes.set_yticks(range(len(rows)), rows)
            axes.set_title(title, loc="left")
            axes.locator_params("x", integer=True)
        grid[-1].set_xlabel(x_label)
        figure.colorbar(shown, ax=list(grid), label="accuracy")
        return _picture(figure, caption)
