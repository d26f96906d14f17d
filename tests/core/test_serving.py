"""An export's signatures fit any image as training would have."""

import struct

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from scipy import ndimage
from scipy.special import softmax

from helpers import smooth_network
from shortcut_core.data.images.reading import read_image
from shortcut_core.runs import serving
from shortcut_core.runs.export import write_classifier

FILES = {
    "plain.jpg": ("RGB", {}),
    "grey.jpg": ("L", {}),
    "print.jpg": ("CMYK", {}),
    "clear.png": ("RGBA", {}),
    "clear_grey.png": ("LA", {}),
    "palette.png": ("P", {}),
    "plain.bmp": ("RGB", {}),
    "plain.gif": ("P", {}),
    "plain.webp": ("RGB", {"lossless": True}),
    **{f"turned_{n}.jpg": ("RGB", {"orientation": n}) for n in range(2, 9)},
    "turned_little_endian.jpg": ("RGB", {"orientation": 6, "endian": "<"}),
}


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


@pytest.mark.parametrize("shape", [(20, 16, 3), (100, 100, 1)])
def test_a_file_s_bytes_give_the_pixels_that_training_read(paths, shape):
    served = serving.read_images(tf.constant([path.read_bytes() for path in paths]), shape)
    for path, pixels in zip(paths, served.numpy().astype(int), strict=True):
        difference = np.abs(pixels - read_image(path, shape))
        assert difference.max() <= 2 and difference.mean() < 0.3, path.name


def test_every_signature_gives_the_model_s_probabilities(paths, tmp_path):
    model = smooth_network((12, 12, 3), 3)
    write_classifier(tmp_path / "model", model, "abc")
    loaded = tf.saved_model.load(str(tmp_path / "model/saved_model"))
    fitted = np.stack([read_image(path, (12, 12, 3)) for path in paths])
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


@pytest.mark.parametrize("curve", CURVES)
def test_a_jpeg_s_color_profile_is_applied_as_in_training(paths, tmp_path, curve):
    path, shape = tmp_path / "wide.jpg", (45, 30, 3)
    Image.open(paths[0]).save(path, icc_profile=wide_profile(CURVES[curve]))
    served = serving.read_images(tf.constant([path.read_bytes()]), shape)[0].numpy().astype(int)
    assert np.abs(served - read_image(path, shape)).mean() < 0.3
    assert np.abs(served - read_image(paths[0], shape)).mean() > 3


def test_a_cut_off_color_profile_is_ignored(paths, tmp_path):
    path, shape = tmp_path / "cut.jpg", (45, 30, 3)
    Image.open(paths[0]).save(path, icc_profile=wide_profile(CURVES["gamma"])[:210])
    served = serving.read_images(tf.constant([path.read_bytes()]), shape)[0].numpy().astype(int)
    assert np.abs(served - read_image(path, shape)).max() <= 1
