import colorsys

import numpy as np
import pytest
from scipy import ndimage

from helpers import bars, save_image
from shortcut_core import UserError, from_arrays
from shortcut_core.config.settings import Settings
from shortcut_core.data.corruptions import functions
from shortcut_core.data.corruptions.functions import CORRUPTIONS, corrupt
from shortcut_core.data.corruptions.sets import open_benchmark
from shortcut_core.data.dataset import Dataset
from shortcut_core.data.loading import load_dataset


def rng():
    return np.random.default_rng(0)


def named(name, size=32, channels=3, classes=None):
    data = from_arrays(
        *bars(30, size=size, channels=channels),
        test=bars(6, size=size, channels=channels, seed=1),
        classes=classes,
    )
    return load_dataset(Settings(), Dataset(name, data.classes, data.splits))


@pytest.mark.parametrize("name", CORRUPTIONS)
@pytest.mark.parametrize("shape", [(28, 28, 1), (64, 50, 3)])
def test_each_is_seeded_and_does_more_at_severity_5(name, shape):
    images = bars(6, size=64, channels=shape[2])[0][:, : shape[0], : shape[1]]
    mild, harsh = (corrupt(images, name, severity, rng()) for severity in (1, 5))
    assert (harsh.shape, harsh.dtype) == (images.shape, np.uint8)
    np.testing.assert_array_equal(harsh, corrupt(images, name, 5, rng()))
    damage = [np.abs(changed - images.astype(int)).mean() for changed in (mild, harsh)]
    assert damage[0] > 0
    assert damage[1] > damage[0] or name == "elastic_transform"  # Its severity 1 moves the most.


def test_noises_have_the_benchmark_s_strength():
    grey = np.full((50, 32, 32, 3), 128, np.uint8)
    assert corrupt(grey, "gaussian_noise", 3, rng()).std() / 255 == pytest.approx(0.08, rel=0.02)
    assert corrupt(grey, "shot_noise", 3, rng()).std() / 255 == pytest.approx(
        np.sqrt(0.5 / 100), rel=0.02
    )
    specks = corrupt(grey, "impulse_noise", 4, rng())
    assert [np.mean(specks == 0), np.mean(specks == 255)] == pytest.approx([0.025, 0.025], rel=0.1)


def test_brightness_is_a_rise_in_hsv_value():
    pixels = np.vstack([rng().random((20, 3)), np.zeros(3)])
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in pixels]
    expected = [colorsys.hsv_to_rgb(h, s, min(v + 0.3, 1)) for h, s, v in hsv]
    np.testing.assert_allclose(
        functions.brightness(pixels[None, None], rng(), 0.3)[0, 0], expected, atol=1e-9
    )


def test_zoom_is_scipy_s_on_the_cropped_middle():
    image = rng().random((32, 32))
    expected = ndimage.zoom(image[2:29, 2:29], 1.2, order=1, mode="nearest")
    np.testing.assert_allclose(
        functions.centre_zoom(image[None, ..., None], 1.2)[0, ..., 0], expected, atol=1e-6
    )


def test_motion_blur_smears_a_point_to_one_side_with_gaussian_weights():
    point = np.zeros((1, 15, 15, 1), np.float32)
    point[0, 7, 12] = 1
    weights = np.exp(-(np.arange(13) ** 2) / 8)
    smeared = functions.line_blur(point, np.zeros(1), 6, 2)[0, 7, :, 0]
    np.testing.assert_allclose(smeared, [*(weights / weights.sum())[::-1], 0, 0], atol=1e-4)


def test_generated_sets_are_cached(tmp_path):
    benchmark = open_benchmark(named("mine"), Settings(cache_dir=tmp_path), 0, "")
    first = benchmark.load("snow", 2)[0][:]
    [cached] = tmp_path.glob("corruptions/*/snow-2.npy")
    written = cached.stat().st_mtime_ns
    np.testing.assert_array_equal(benchmark.load("snow", 2)[0][:], first)
    assert (cached.stat().st_mtime_ns, benchmark.source[:9]) == (written, "Generated")


def test_official_cifar_severities_are_blocks_of_rows(tmp_path):
    dataset = named("cifar10")
    (folder := tmp_path / "downloads/CIFAR-10-C").mkdir(parents=True)
    np.save(folder / "labels.npy", np.uint8(np.tile(dataset.splits["test"].labels, 5)))
    for name in ("fog", "spatter"):
        np.save(
            folder / f"{name}.npy",
            np.broadcast_to(np.uint8(np.arange(30))[:, None, None, None], (30, 32, 32, 3)),
        )
    benchmark = open_benchmark(dataset, Settings(data_dir=tmp_path), 3, "")
    images, labels = benchmark.load("fog", 4)
    assert (list(benchmark.severities), "official" in benchmark.source) == (["fog"], True)
    assert (images[:][:, 0, 0, 0] // 6 == 3).all() and (images[:][:, 0, 0, 0] % 3 == labels).all()
    np.testing.assert_array_equal(labels, benchmark.clean.labels)
    with pytest.raises(UserError, match="CIFAR-100-C"):
        open_benchmark(named("cifar100"), Settings(), 0, str(tmp_path))


def test_official_mnist_and_tiny_imagenet(tmp_path):
    images, labels = bars(6, size=28)
    for name in ("identity", "zigzag"):
        (folder := tmp_path / "mnist_c" / name).mkdir(parents=True)
        np.save(folder / "test_images.npy", images)
        np.save(folder / "test_labels.npy", labels)
    benchmark = open_benchmark(named("mnist", 28, 1), Settings(), 0, str(tmp_path))
    assert benchmark.severities == {"zigzag": (1,)}
    np.testing.assert_array_equal(benchmark.load("zigzag", 1)[0][:], images)

    for n in (1, 2):
        save_image(
            tmp_path / f"Tiny-ImageNet-C/snow/3/n{n}/test_{n}.JPEG", np.full((64, 64, 3), 100 * n)
        )
    dataset = named("tiny_imagenet", 64, classes=["n0", "n1", "n2"])
    images, labels = open_benchmark(dataset, Settings(), 0, str(tmp_path)).load("snow", 3)
    assert (images[:][:, 0, 0, 0].tolist(), labels.tolist()) == ([100, 200], [1, 2])
