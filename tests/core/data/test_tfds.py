import json
from pathlib import Path

import numpy as np

from helpers import ROOT, bars
from shortcut_core.config.settings import Settings
from shortcut_core.data.loading import read_dataset
from shortcut_core.data.named.tfds_source import import_tfds


def stored(folder, features, examples, supervised_keys, **settings):
    tfds = import_tfds()
    tfds.dataset_builders.store_as_tfds_dataset(
        name="local",
        version="1.0.0",
        features=tfds.features.FeaturesDict(features),
        split_datasets={"train": list(enumerate(examples))},
        data_dir=folder,
        download_config=tfds.download.DownloadConfig(try_download_gcs=False),
        disable_shuffling=True,
    )
    if supervised_keys:
        info = folder / "local/1.0.0/dataset_info.json"
        keys = {"tuple": {"items": [{"featureKey": key} for key in supervised_keys]}}
        info.write_text(json.dumps(json.loads(info.read_text()) | {"supervisedKeys": keys}))
    return read_dataset(Settings(dataset="tfds:local:1.0.0", data_dir=folder, **settings))


def test_the_supervised_image_is_taken_and_not_a_mask(tmp_path):
    kinds = import_tfds().features
    photos, labels = bars(9, channels=3)
    masks = ("a_mask", "segmentation_mask", "z_mask")
    features = {name: kinds.Image(shape=(12, 12, 1)) for name in masks}
    features |= {"photo": kinds.Image(shape=(12, 12, 3)), "label": kinds.ClassLabel(num_classes=3)}
    mask = dict.fromkeys(masks, np.full((12, 12, 1), 2, np.uint8))
    examples = [mask | {"photo": p, "label": n} for p, n in zip(photos, labels, strict=True)]
    train = stored(tmp_path, features, examples, ("photo", "label")).splits["train"]
    np.testing.assert_array_equal(train.images[:], photos)


def test_images_of_zeros_and_ones_are_black_and_white(tmp_path):
    kinds = import_tfds().features
    pixels, labels = bars(9)
    binary = np.uint8(pixels > 128)
    features = {
        "image": kinds.Image(shape=(12, 12, 1)),
        "label_shape": kinds.ClassLabel(num_classes=3),
    }
    examples = [{"image": p, "label_shape": n} for p, n in zip(binary, labels, strict=True)]
    train = stored(tmp_path, features, examples, None, label_column="label_shape").splits["train"]
    np.testing.assert_array_equal(train.images[:], 255 * binary)


def test_what_tfds_needs_for_a_download_from_google_drive_is_required():
    """CelebA lies there, and TFDS does not declare the parser of Drive's confirmation page."""
    downloader = Path(import_tfds().__file__).with_name("core") / "download/downloader.py"
    assert "bs4" in downloader.read_text(encoding="utf-8")
    assert '"beautifulsoup4"' in (ROOT / "setup.py").read_text(encoding="utf-8")
