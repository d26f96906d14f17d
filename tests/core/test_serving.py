"""An export's signatures fit any image as training would have."""

import functools
import itertools
import struct

import imagecodecs
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from scipy import ndimage
from scipy.special import softmax

from helpers import smooth_network
from shortcut_core.data.images.deep_grey import range_for_model
from shortcut_core.data.images.reading import read_extent, read_image
from shortcut_core.runs import serving
from shortcut_core.runs.export import write_classifier

pytestmark = pytest.mark.saved_models

SHAPE, LARGE_GREY = (45, 30, 3), (100, 100, 1)
FILES = {
    "plain.jpg": ("RGB", {}),
    "grey.jpg": ("L", {}),
    "print.jpg": ("CMYK", {}),
    "clear.png": ("RGBA", {}),
    "clear_grey.png": ("LA", {}),
    "palette.png": ("P", {}),
    "plain.bmp": ("RGB", {}),
    "four_bytes.bmp": ("RGBA", {}),
    "plain.gif": ("P", {}),
    "plain.webp": ("RGB", {"lossless": True}),
    **{f"turned_{n}.jpg": ("RGB", {"orientation": n}) for n in range(2, 9)},
    "turned_little_endian.jpg": ("RGB", {"orientation": 6, "endian": "<"}),
}


@functools.cache
def reader(shape, trained_range=None):
    """From paths to pixels, through a graph as in a SavedModel."""
    read = tf.function(
        lambda contents: serving.read_images(contents, shape, trained_range),
        input_signature=[tf.TensorSpec([None], tf.string)],
        autograph=False,
    )
    return lambda *paths: np.asarray(read(tf.constant([p.read_bytes() for p in paths])), int)


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(90, 61, 4)), (2, 2, 0))
    picture = Image.fromarray(np.clip(128 + 500 * noise, 0, 255).astype(np.uint8))
    for name, (mode, options) in FILES.items():
        if "orientation" in options:
            exif = Image.Exif()
            exif[0x0112], exif.endian = options["orientation"], options.get("endian", ">")
            options = {"exif": exif}
        opaque = picture if "A" in mode else picture.convert("RGB")
        opaque.convert(mode).save(folder / name, **options)
    return [folder / name for name in FILES]


@pytest.mark.parametrize("shape", [SHAPE, LARGE_GREY])
def test_a_file_s_bytes_give_the_pixels_that_training_read(paths, shape):
    for path, pixels in zip(paths, reader(shape)(*paths), strict=True):
        difference = np.abs(pixels - read_image(path, shape))
        assert difference.max() <= 2 and difference.mean() < 0.3, path.name


def test_a_large_jpeg_is_reduced_as_in_training(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(200, 200), dtype=np.uint8)
    for side in (399, 400, 803, 1700):
        Image.fromarray(noise).resize((side + 50, side)).save(path := tmp_path / f"{side}.jpg")
        difference = np.abs(reader(LARGE_GREY)(path)[0] - read_image(path, LARGE_GREY))
        assert difference.mean() < 0.1, side


def test_each_transparent_image_gets_the_backdrop_of_training(tmp_path):
    images = np.zeros((6, 45, 30, 4), np.uint8)
    images[:4, 2:43, 5:25] = 255
    images[1, 2:43, 5] = (0, 0, 0, 255)  # An outline on one side.
    images[2, 10:30, 8:22, :3] = 90
    images[3, ..., 3] //= 2
    images[4, 1:] = 255
    paths = [tmp_path / f"{n}.png" for n in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        Image.fromarray(image).save(path)
    expected = np.stack([read_image(path, SHAPE) for path in paths])
    assert expected[:, 0, 0, 0].tolist() == [0, 255, 255, 0, 255, 255]
    np.testing.assert_array_equal(serving.fit_images(images, SHAPE), expected)
    np.testing.assert_array_equal(reader(SHAPE)(*paths), expected)


def deep_png(path, high, channels, step=1):
    values = np.random.default_rng(0).integers(high // step + 1, size=(45, 30, channels)) * step
    path.write_bytes(imagecodecs.png_encode(np.uint16(values)))
    return path


@pytest.mark.parametrize(
    ("trained", "whites", "refused"),
    [
        ((0, 4095), {(250, 1): 4095, (6000, 1): 4095}, [65535]),
        ((29100, 29500), {}, [4095, 65535]),
        (None, {(3000, 1): 4095, (40000, 1): 65535, (3000, 257): 65535}, [900, 9000]),
    ],
)
def test_a_16_bit_png_is_read_or_refused_as_by_predict(tmp_path, trained, whites, refused):
    """`whites` goes from a file's highest value, and the step between its values, to its white."""
    ranges = {"16-bit": trained} if trained else {}
    for (high, step), channels in itertools.product(whites, (1, 2, 3, 4)):
        path = deep_png(tmp_path / "deep.png", high, channels, step)
        levels = range_for_model(read_extent(path), ranges)
        assert levels == (0, whites[high, step])
        expected = read_image(path, SHAPE, {"16-bit": levels})
        assert np.abs(reader(SHAPE, trained)(path)[0] - expected).max() <= 2, (high, channels)
    for high in refused:
        path = deep_png(tmp_path / "deep.png", high, 1)
        assert range_for_model(read_extent(path), ranges) is None
        with pytest.raises(tf.errors.InvalidArgumentError, match="which value is white"):
            reader(SHAPE, trained)(path)


def test_every_signature_gives_the_model_s_probabilities(paths, tmp_path):
    model = smooth_network((12, 12, 3), 3)
    ranges, paths = {"16-bit": [0, 4095]}, [*paths, deep_png(tmp_path / "dark.png", 250, 3)]
    write_classifier(tmp_path / "model", model, "abc", ranges)
    loaded = tf.saved_model.load(str(tmp_path / "model/saved_model"))
    fitted = np.stack([read_image(path, (12, 12, 3), ranges) for path in paths])
    expected = softmax(model(fitted / 255), 1)
    inputs = {
        "serving_default": {"images": fitted},
        "any_size": {"images": np.asarray(Image.open(paths[0]))[None]},
        "from_bytes": {"contents": tf.constant([path.read_bytes() for path in paths])},
    }
    for name, given in inputs.items():
        served = loaded.signatures[name](**given)["probabilities"]
        np.testing.assert_allclose(served, expected[: len(served)], atol=3e-3, err_msg=name)


def fixed(*numbers):
    return struct.pack(f">{len(numbers)}i", *(round(65536 * number) for number in numbers))


def wide_profile(curve):
    """An ICC profile with primaries that are wider than sRGB's."""
    primaries = [(0.61, 0.31, 0.02), (0.205, 0.626, 0.061), (0.149, 0.064, 0.744)]
    tags = {f"{c}XYZ": b"XYZ \0\0\0\0" + fixed(*p) for c, p in zip("rgb", primaries, strict=True)}
    tags |= {f"{c}TRC": curve + bytes(-len(curve) % 4) for c in "rgb"}
    table, body = struct.pack(">i", len(tags)), b""
    for name, data in tags.items():
        table += struct.pack(">4sii", name.encode(), 132 + 12 * len(tags) + len(body), len(data))
        body += data
    size = struct.pack(">i", 128 + len(table) + len(body))
    header = size + bytes(4) + b"\x02\x10\0\0mntrRGB XYZ " + bytes(12) + b"acsp"
    return (header.ljust(68, b"\0") + fixed(0.9642, 1, 0.8249)).ljust(128, b"\0") + table + body


CURVES = {
    "linear": b"curv" + bytes(8),
    "gamma": b"curv" + struct.pack(">4xiH", 1, 563),
    "table": b"curv" + struct.pack(">4xi5H", 5, 0, 5000, 20000, 40000, 65535),
    "power": b"para" + struct.pack(">4xH2x", 0) + fixed(1.8),
    "pieces": b"para" + struct.pack(">4xH2x", 3) + fixed(2.4, 0.948, 0.052, 0.077, 0.04),
}


def test_a_color_profile_is_applied_as_in_training(paths, tmp_path):
    for name in [*(f"{curve}.jpg" for curve in CURVES), "gamma.png", "gamma.webp"]:
        path = tmp_path / name
        Image.open(paths[0]).save(path, icc_profile=wide_profile(CURVES[path.stem]), lossless=True)
        [served] = reader(SHAPE)(path)
        assert np.abs(served - read_image(path, SHAPE)).mean() < 0.3, name
        assert np.abs(served - read_image(paths[0], SHAPE)).mean() > 3, name


def test_a_cut_off_color_profile_is_ignored(paths, tmp_path):
    for path in (tmp_path / "cut.jpg", tmp_path / "cut.png"):
        Image.open(paths[0]).save(path, icc_profile=wide_profile(CURVES["gamma"])[:210])
        assert np.abs(reader(SHAPE)(path)[0] - read_image(path, SHAPE)).max() <= 1, path.name
