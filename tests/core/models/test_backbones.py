"""The named backbones against their own libraries, and a whole run on one."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

import shortcut_tools
from helpers import bars, pretrained, python, save_image
from shortcut_core import UserError
from shortcut_core.encoders import downloads
from shortcut_core.encoders.backbone_names import BACKBONES
from shortcut_core.encoders.backbones import open_backbone
from shortcut_core.encoders.features import Encoder

REFERENCES = json.loads(Path(__file__).with_name("references.json").read_text())


@pytest.mark.parametrize("name", BACKBONES)
def test_features_are_those_of_the_model_s_own_library(name, one_cpu, tmp_path):
    """scripts/backbone_references.py wrote the values with timm and transformers."""
    rows, columns = np.indices((224, 224))
    waves = [np.sin(rows / 9 + c) * np.cos(columns / (5 + 6 * c)) for c in range(3)]
    image = np.rint(127.5 + 127.5 * np.stack(waves, 2)).astype(np.uint8)
    extractor = Encoder(open_backbone(pretrained(name), image.shape), one_cpu, tmp_path)
    expected = np.array(REFERENCES[name])
    right, unscaled = extractor.pooled(np.stack([image, image // 4 + 114]))[:, : len(expected)]
    assert np.linalg.norm(right - expected) < 0.02 * np.linalg.norm(expected)
    assert np.linalg.norm(unscaled - expected) > 0.2 * np.linalg.norm(expected)


def test_photographs_get_a_backbone_whose_export_needs_tensorflow_alone(tmp_path):
    pretrained("resnet18")
    images, labels = bars(45, channels=3)
    for n, image in enumerate(images.repeat(6, 1).repeat(6, 2)):
        save_image(tmp_path / f"photos/{labels[n]}/{n}.png", image)
    result = shortcut_tools.train(tmp_path / "photos", out=tmp_path / "run")
    config = json.loads((result.folder / "config.json").read_text())
    assert config["settings"]["backbone"] == "resnet18"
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


def test_with_no_network_the_message_says_how_to_use_a_folder(monkeypatch):
    hub = pytest.importorskip("huggingface_hub", reason="needs the hub extra")

    def offline(*arguments, **keywords):
        raise ConnectionError

    monkeypatch.setattr(hub, "snapshot_download", offline)
    with pytest.raises(UserError, match="--backbone=FOLDER"):
        downloads.download("timm/resnet18.a1_in1k")
