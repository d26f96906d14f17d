"""An export's signatures fit any image as training would have."""

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from scipy import ndimage
from scipy.special import softmax

from helpers import smooth_network
from shortcut_core.data.images import read_image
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
        assert difference.max() <= 2 and difference.mean() < 0.6, path.name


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
