"""A transformer's tokens are read by its family, and never by their shape."""

import json
import zipfile

import h5py
import keras
import numpy as np
import pytest
from keras import layers

from helpers import slow
from shortcut_core import UserError
from shortcut_core.encoders.backbones import open_backbone
from shortcut_core.models.loaders.keras_files import load_model

keras_hub = pytest.importorskip("keras_hub", reason="needs the hub extra")

IMAGES = np.random.default_rng(0).random((2, 16, 16, 3), np.float32)


def as_preset(body, folder):
    body.save_to_preset(folder)
    scaling = {"image_mean": [0, 0, 0], "image_std": [1, 1, 1]}
    (folder / "preprocessor_config.json").write_text(json.dumps(scaling))
    return folder


def encoded(path, images=IMAGES):
    return open_backbone(str(path), images.shape[1:], "unit").build().pooled_and_patches(images)


@slow
@pytest.mark.parametrize("form", ["preset", "file"])
def test_swin_is_averaged_and_keeps_every_patch(tmp_path, form):
    swin = keras_hub.models.SwinTransformerBackbone(
        image_shape=(16, 16, 3), embed_dim=4, depths=(1, 1), num_heads=(1, 1), window_size=2
    )
    swin.save(tmp_path / "m.keras")
    pooled, patches = encoded(
        as_preset(swin, tmp_path / "swin") if form == "preset" else tmp_path / "m.keras"
    )
    tokens = np.asarray(swin(IMAGES))
    np.testing.assert_allclose(pooled, tokens.mean(1), atol=1e-5)
    np.testing.assert_allclose(patches, tokens.reshape(2, 2, 2, 8), atol=1e-5)


def test_a_vit_gives_its_class_token_and_a_grid_of_the_image_s_shape(tmp_path):
    sizes = {"num_layers": 1, "num_heads": 1, "hidden_dim": 4, "mlp_dim": 4}
    vit = keras_hub.models.ViTBackbone(image_shape=(8, 16, 3), patch_size=4, **sizes)
    pooled, patches = encoded(as_preset(vit, tmp_path), IMAGES[:, :8])
    tokens = np.asarray(vit(IMAGES[:, :8]))
    np.testing.assert_allclose(pooled, tokens[:, 0], atol=1e-5)
    np.testing.assert_allclose(patches, tokens[:, 1:].reshape(2, 2, 4, 4), atol=1e-5)


def test_tokens_of_no_known_family_are_refused(tmp_path):
    patches = [layers.Conv2D(5, 4, 4), layers.Reshape((16, 5))]
    keras.Sequential([keras.Input((16, 16, 3)), *patches]).save(tmp_path / "m.keras")
    with pytest.raises(UserError, match="16 tokens"):
        encoded(tmp_path / "m.keras")


def test_a_keras_file_whose_weights_start_where_hdf5_looks_is_still_a_keras_file(tmp_path):
    keras.Sequential([keras.Input((4,)), layers.Dense(3)]).save(tmp_path / "m.keras")
    weights, path = "model.weights.h5", tmp_path / "aligned.keras"
    with zipfile.ZipFile(tmp_path / "m.keras") as old, zipfile.ZipFile(path, "w") as new:
        new.writestr("pad", bytes(512 - 2 * 30 - len("pad") - len(weights)))  # A header has 30.
        for name in (weights, "config.json", "metadata.json"):
            new.writestr(name, old.read(name))
    assert h5py.is_hdf5(path) and load_model(path).output_shape == (None, 3)
