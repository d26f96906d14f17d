"""Small images with a faint true feature and a tint, for the tests of repairs."""

import keras
import numpy as np

from shortcut_core.data.arrays import from_arrays

SIDE = 10
QUICK = {"strategy": "single", "network": "tiny_cnn", "epochs": 8, "min_steps": 0, "batch_size": 32}
QUICK |= {"learning_rate": 5e-3, "proof_images": 80}


def tinted(count, agreeing, seed):
    """Stripes, across in one class and down in the other. A share has its class's own tint."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 2
    is_red = np.where(rng.random(count) < agreeing, labels, 1 - labels) == 1
    stripes = np.zeros((2, SIDE, SIDE))
    stripes[0, 3:7:2, 3:7], stripes[1, 3:7, 3:7:2] = 22, 22
    grey = rng.normal(120, 12, (count, SIDE, SIDE)) + stripes[labels]
    images = grey[..., None] + np.where(is_red[:, None, None, None], [50, 0, -50], [-50, 0, 50])
    return np.uint8(np.clip(images, 0, 255)), labels, {"tint": np.where(is_red, "red", "blue")}


def tinted_data(agreeing, with_column=False, test_seed=2):
    """The test images have each tint equally, and only they say which, unless `with_column`."""
    kept = slice(None if with_column else 2)
    return from_arrays(
        *tinted(400, agreeing, 0)[kept],
        validation=tinted(100, agreeing, 1)[kept],
        test=tinted(200, 0.5, test_seed),
    )


def save_backbone(path):
    """A backbone whose features are the pixels."""
    images = keras.Input((SIDE, SIDE, 3))
    keras.Model(images, keras.layers.Reshape((1, 1, -1))(images)).save(path)
    return str(path)
