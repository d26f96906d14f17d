"""Datasets from TensorFlow Datasets, with its cloud look-ups switched off."""

import contextlib
import re
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from shortcut_core.base.errors import UserError
from shortcut_core.base.progress import say
from shortcut_core.config.data import DataConfig
from shortcut_core.data.arrays import assemble, collect
from shortcut_core.data.dataset import Dataset
from shortcut_core.data.images.decoding import common_size
from shortcut_core.data.paths.split_names import SPLIT_NAMES
from shortcut_core.runtime.startup import start_tensorflow

CONNECT_SECONDS = 8
_PEEKED_IMAGES = 32


def import_tfds() -> Any:
    """Imports tensorflow_datasets on demand, since that is slow."""
    start_tensorflow()
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core.utils import gcs_utils

    gcs_utils._is_gcs_disabled = True  # Making a builder would otherwise ask Cloud Storage.
    return tfds


def _is_reachable(url: str) -> bool:
    """Returns whether the download's host responds. TFDS would retry a dead one for minutes."""
    import requests

    answered = threading.Event()

    def ask() -> None:
        with contextlib.suppress(requests.RequestException):
            requests.head(url, timeout=CONNECT_SECONDS)
            answered.set()

    asking = threading.Thread(target=ask, daemon=True)  # A name look-up has no timeout of its own.
    asking.start()
    asking.join(CONNECT_SECONDS)
    return answered.is_set()


def _prepared_builder(name: str, settings: DataConfig) -> Any:
    tfds = import_tfds()
    if not re.fullmatch(r"\w+(/[\w.-]+)?(:[\d.*]+)?", name):
        raise UserError(f"{name!r} is not a TFDS name. Use NAME, NAME/CONFIG or NAME:VERSION.")
    data_dir = str(Path(settings.data_dir).expanduser()) if settings.data_dir else None
    try:
        builder = tfds.builder(name, data_dir=data_dir, try_gcs=False)
    except (tfds.core.registered.DatasetNotFoundError, AssertionError, ValueError):
        raise UserError(f"TFDS has no dataset {name!r}. Check its spelling.") from None
    if builder.is_prepared():
        return builder
    searched = f"in {data_dir}" if data_dir else "on this computer"
    cure = "Connect to the internet, or give --data_dir the folder that holds its files."
    if name == "mnist":
        cure += " --dataset=mnist_5k needs no download."
    url = next(iter(builder.url_infos or ()), None)
    if url and not _is_reachable(url):
        raise UserError(f"{name} was not found {searched}, and cannot be downloaded.\n{cure}")
    say(f"{name} was not found {searched}. Downloading it to {builder.data_dir}.")
    try:
        with contextlib.redirect_stdout(sys.stderr):
            config = tfds.download.DownloadConfig(try_download_gcs=False)
            builder.download_and_prepare(download_config=config)
    except Exception as error:  # Each TFDS dataset brings download code, and errors, of its own.
        reason = next(iter(str(error).strip().splitlines()), type(error).__name__)
        raise UserError(f"TFDS could not prepare {name}: {reason}\n{cure}") from None
    return builder


def read_tfds(name: str, settings: DataConfig, label: str | None = None) -> Dataset:
    """Reads the image and label that the dataset declares as its `supervised_keys`.

    `label` or --label_column chooses another label. Other scalar features become attributes.
    """
    tfds = import_tfds()
    builder = _prepared_builder(name, settings)
    features = _flattened(builder.info.features)
    supervised = _supervised_keys(builder.info.supervised_keys)
    pictures = [key for key, f in features.items() if len(f.shape or ()) == 3]
    image = next((key for key in (*supervised, "image", *pictures) if key in pictures), None)
    label, not_attribute = label or settings.label_column.lower(), "label"
    if label == "label" and label not in features and supervised:
        label = not_attribute = supervised[-1]
    plain = [
        key for key, f in features.items() if f.shape == () and f.np_dtype not in (str, object)
    ]
    plain = [key for key in plain if not isinstance(features[key], tfds.features.Text)]
    if image is None or label not in plain:
        raise UserError(
            f"tfds:{name} needs an image and a class label, and has {', '.join(features)}. "
            "Name the label with --label_column."
        )
    height, width, channels = features[image].shape
    sizes = set() if None in (height, width) else {(height, width)}
    size = common_size(sizes, settings.image_size, settings.photo_size)
    shape = (*size, 1 if channels == 1 else 3)
    known = {SPLIT_NAMES[split]: split for split in builder.info.splits if split in SPLIT_NAMES}
    if "train" not in known:
        raise UserError(f"tfds:{name} has no train split. Choose a dataset that has one.")
    first = tfds.as_numpy(builder.as_dataset(split=known["train"]).take(_PEEKED_IMAGES))
    # dSprites and binarised MNIST store white as the whole number 1.
    binary = np.issubdtype(features[image].np_dtype, np.integer) and (
        max((_flattened(example)[image].max() for example in first), default=0) == 1
    )

    def examples(split: str) -> Iterator[tuple[Any, int, dict[str, Any]]]:
        for example in map(_flattened, tfds.as_numpy(builder.as_dataset(split=split))):
            if example[label] >= 0:  # TFDS marks a withheld label with -1.
                others = {key: example[key] + 0 for key in plain if key != not_attribute}
                pixels = example[image] > 0 if binary else example[image]
                yield pixels, int(example[label]), others

    parts = {ours: collect(examples(theirs), settings, shape) for ours, theirs in known.items()}
    classes = getattr(features[label], "names", None) or None
    return assemble(name, {split: part for split, part in parts.items() if part[1]}, classes)


def _supervised_keys(declared: Any) -> list[str]:
    """Returns the names of the input and the target, as `_flattened` spells them."""
    keys = (declared or ())[:2]
    return [key.rpartition("/")[2].lower() for key in keys if isinstance(key, str)]


def _flattened(nested: Any) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        flat |= _flattened(value) if hasattr(value, "items") else {key.lower(): value}
    return flat
