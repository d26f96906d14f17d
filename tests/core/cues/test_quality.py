import numpy as np
import pytest
from scenes import dataset_of, scenes
from scipy import ndimage
from shapes import GREEN, RED, shapes

from shortcut_core.audit.data import audit_data


def quality(images, labels):
    return audit_data(dataset_of(images, labels), None, cues=["quality"]).findings[0]


@pytest.mark.parametrize("drawing", [{}, {"noise": 6}, {"smooth": True}, {"side": 32, "noise": 2}])
@pytest.mark.parametrize(
    "classes",
    [
        (("disc", RED), ("plus", GREEN)),
        (("disc", None), ("plus", None)),
        (("disc", RED), ("disc", GREEN)),
    ],
)
def test_shape_and_colour_do_not_set_it_off(classes, drawing):
    assert quality(*shapes(*classes, count=40, **drawing)).status == "clear"


def test_blur_is_still_found_where_the_shapes_differ_too():
    images, labels = shapes(("disc", RED), ("plus", GREEN), count=40, noise=2)
    images[:40] = ndimage.gaussian_filter(images[:40], (0, 1.5, 1.5, 0))
    assert quality(images, labels).strength > 0.9


@pytest.mark.parametrize("direction", [(0, 0.2), (0.13, 0.13), (0.25, 0), (0.5, 0.5)])
def test_a_grating_is_found_in_any_direction(direction):
    images, rows_and_columns = scenes(80).astype(float), np.indices((48, 48))
    images[:40] += 14 * np.cos(2 * np.pi * np.tensordot(direction, rows_and_columns, 1))[..., None]
    finding = quality(np.clip(images, 0, 255).astype(np.uint8), np.repeat([0, 1], 40))
    assert finding.strength > 0.8 and finding.classes == ("marked",)
