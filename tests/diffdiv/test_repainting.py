"""diffusion_plus, and its control."""

import numpy as np
import pytest

import diffdiv_tf
from diffdiv_tf.painter import build_painter
from helpers import bars, smooth_network
from shortcut_core import from_arrays
from shortcut_core.data.images.interventions import with_other_detail


@pytest.mark.parametrize(("shape", "coarseness"), [((12, 12, 3), 1), ((9, 14, 1), 4)])
def test_a_painter_takes_any_size_and_starts_at_the_mean(shape, coarseness):
    painter = build_painter(shape, 3, coarseness, np.full(shape[2], 0.25, np.float32))
    images = np.random.default_rng(0).random((2, *shape), np.float32)
    painted = painter([images, np.full(2, 0.5), images, np.eye(3)[:2]])
    np.testing.assert_allclose(painted, np.full(images.shape, 0.25), atol=1e-6)


def test_a_splice_has_one_image_s_local_means_and_the_other_s_detail():
    checks = np.indices((1, 8, 8, 1)).sum(0) % 2 / 10
    spliced = with_other_detail(np.full(checks.shape, 0.7), checks, 2)
    np.testing.assert_allclose(spliced[0, 1:, 1:], (0.65 + checks)[0, 1:, 1:])
    np.testing.assert_allclose(with_other_detail(checks, 1 - checks, 1), checks, atol=1e-9)


def test_repainting_takes_members_off_a_shortcut_that_the_control_keeps(
    tmp_path, without_saved_models
):
    images, place = bars(800, classes=2, channels=3)
    hue = np.arange(800) // 2 % 2
    images = (images > 150) * np.uint8(255 * np.eye(3))[hue, None, None] + images // 16 * (
        images <= 150
    )
    result = diffdiv_tf.train(
        from_arrays(images, hue, {"hue": hue, "place": place}),
        smooth_network,
        preset="best",
        cues="hue,place",
        conditions="diffusion_plus",
        members=2,
        image_size=12,
        min_steps=250,
        counterfactuals=300,
        select_for="place",
        strategy="single",
        out=tmp_path,
    )
    assert list(result.models) == ["baseline", "splice", "diffusion_plus", "selected"]
    seed = result.results["seeds"][0]
    assert seed["cue_profiles"]["splice"]["hue"][0] > seed["cue_profiles"]["splice"]["place"][0]
    assert seed["cue_profiles"]["diffusion_plus"]["hue"][0] < 0.6
    assert result.models["selected"]["best_cue_accuracy"]["place"] > 0.9
    assert seed["selected"]["cues"] == ["place"]
    assert "Its control, with no diffusion" in result.results["finding"]
