"""The named backbones against their own libraries, and a whole run on one."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

import shortcut_tools
from helpers import bars, pretrained, python, save_image, slow
from shortcut_core.encoders.backbones import open_backbone
from shortcut_core.encoders.features import Encoder

pytestmark = pytest.mark.saved_models

REFERENCES = json.loads(Path(__file__).with_name("references.json").read_text())

IDENTITIES = {
    "resnet18": "de3dbd8d481f",
    "resnet50": "75380ababc63",
    "dinov2_small": "5bb87a7163ad",
}
"""At 224 px. Stored runs' fingerprints rest on them."""


def waves():
    rows, columns = np.indices((224, 224))
    channels = [np.sin(rows / 9 + c) * np.cos(columns / (5 + 6 * c)) for c in range(3)]
    return np.rint(127.5 + 127.5 * np.stack(channels, 2)).astype(np.uint8)


def assert_near(found, reference, tolerance):
    expected = np.array(REFERENCES[reference])
    assert np.linalg.norm(found[: len(expected)] - expected) < tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize(
    "name", ["resnet18", *(pytest.param(n, marks=slow) for n in [*IDENTITIES][1:])]
)
def test_features_are_those_of_the_model_s_own_library(name, one_cpu, tmp_path):
    """scripts/backbone_references.py wrote the values with timm and transformers."""
    image = waves()
    encoder = Encoder(open_backbone(pretrained(name), image.shape), one_cpu, tmp_path)
    assert encoder.backbone.identity == IDENTITIES[name]
    assert_near(encoder.pooled(image[None])[0], name, 0.02)


@slow
def test_siglip_s_images_and_text_are_those_of_transformers(one_cpu, tmp_path):
    backbone = open_backbone(pretrained("siglip"), (224, 224, 3))
    encoder, images = Encoder(backbone, one_cpu, tmp_path), np.stack([waves(), 255 - waves()])
    patches, pooled = encoder.patches(images)[:], encoder.pooled(images)
    assert patches.shape == (2, 14, 14, 768)
    assert_near(patches[0, 3, 9], "siglip_patch_3_9", 0.05)
    assert_near(pooled[0], "siglip", 0.02)
    sentences = ["a pattern of coloured waves", "  A Dog's photo, on SNOW (café)!", "very " * 80]
    texts = encoder.texts(sentences)
    for number, vector in enumerate(texts):
        assert_near(vector, f"siglip_text_{number}", 0.005)
    logits = backbone.logit_scale * texts @ pooled[0] + backbone.logit_bias
    np.testing.assert_allclose(logits, REFERENCES["siglip_logits"], atol=0.1)


@slow
def test_photographs_get_a_backbone_whose_export_needs_tensorflow_alone(tmp_path):
    pretrained("siglip")
    images, labels = bars(30, channels=3)
    for n, image in enumerate(images.repeat(6, 1).repeat(6, 2)):
        save_image(tmp_path / f"photos/{labels[n]}/{n}.png", image)
    result = shortcut_tools.train(tmp_path / "photos", out=tmp_path / "run")
    config = json.loads((result.folder / "config.json").read_text())
    assert config["settings"]["backbone"] == "siglip"
    assert result.models["baseline"]["accuracy"] > 0.85
    np.save(tmp_path / "images.npy", large := images[:4].repeat(6, 1).repeat(6, 2))
    served = python(
        "-c",
        "import sys, numpy as np, tensorflow as tf\n"
        "sys.modules['keras'] = sys.modules['keras_hub'] = None\n"
        "model = tf.saved_model.load('run/models/baseline/saved_model')\n"
        "served = model.signatures['serving_default'](images=np.load('images.npy'))\n"
        "print(served['probabilities'].numpy().tolist())",
        cwd=tmp_path,
        PYTHONPATH="",
    )
    logits = result.load_model("baseline")(large / 255, training=False)
    np.testing.assert_allclose(json.loads(served.stdout), softmax(logits, 1), atol=1e-4)
