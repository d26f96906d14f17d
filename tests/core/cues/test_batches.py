"""The measures of color and exposure, which are computed for many thumbnails at once."""

import colorsys

import numpy as np
import pytest

from shortcut_core.cues import color, exposure
from shortcut_core.cues.two_colors import two_colors
from shortcut_core.data.images.pixels import measure_reduced, thumbnail


def named(cue, images):
    values = measure_reduced(images, thumbnail, cue._measure)
    return dict(zip([measure.name for measure in cue.MEASURES], values.T, strict=True))


@pytest.mark.parametrize(
    ("cue", "reduce"), [(color, thumbnail), (color, two_colors), (exposure, thumbnail)]
)
def test_an_images_measures_do_not_depend_on_its_batch(cue, reduce):
    rng = np.random.default_rng(0)
    images = np.uint8(rng.integers(256, size=(70, 10, 14, 3)) * rng.random((70, 1, 1, 3)))
    images[::9] = 40  # `two_colors` reduces these to one pixel, and the others to two.
    alone = [measure_reduced(image[None], reduce, cue._measure)[0] for image in images]
    np.testing.assert_allclose(measure_reduced(images, reduce, cue._measure), alone, atol=1e-5)


def test_a_flat_color_has_only_its_own_hue():
    colors = [colorsys.hsv_to_rgb(step / 12, 1, 1) for step in range(12)]
    images = np.uint8(255 * np.ones((12, 8, 8, 3)) * np.array(colors)[:, None, None])
    found = named(color, images)
    shares = np.array([values for name, values in found.items() if name.startswith("share_")])
    np.testing.assert_allclose(shares, np.diag(found["saturation"]), atol=1e-5)
    assert found["mean_warmth"][0] > 0 > found["mean_warmth"][8]  # Red and blue.
    assert found["saturation"][0] == pytest.approx(3, abs=0.01)


@pytest.mark.parametrize("channels", [1, 3])
def test_an_image_of_black_and_white_has_the_exposure_of_their_shares(channels):
    images, white = np.zeros((2, 8, 8, channels), np.uint8), np.array([0.25, 0.75])
    images[0, :2] = images[1, :6] = 255
    found = named(exposure, images)
    expected = {"brightness": white, "blown_out": white, "crushed": 1 - white}
    for name, values in (expected | {"contrast": np.sqrt(white * (1 - white))}).items():
        np.testing.assert_allclose(found[name], values, atol=1e-5)
