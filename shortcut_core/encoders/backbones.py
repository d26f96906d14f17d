"""Opens the backbone that --backbone names. Every backbone takes images in [0, 1]."""

import dataclasses
import importlib.util
from functools import partial
from pathlib import Path

from shortcut_core.base import files
from shortcut_core.base.errors import UserError
from shortcut_core.data.dataset import Dataset
from shortcut_core.encoders import downloads, siglip
from shortcut_core.encoders.backbone_names import BACKBONES
from shortcut_core.encoders.backbone_types import Backbone
from shortcut_core.encoders.mobilenet import open_mobilenet
from shortcut_core.encoders.own_backbone import open_own_backbone
from shortcut_core.encoders.presets import open_preset, preset_family
from shortcut_core.models.identity import content_digest
from shortcut_core.models.loaders.model_paths import keras_file


def open_backbone(
    name: str,
    image_shape: tuple[int, ...],
    input_range: str = "auto",
    dataset: Dataset | None = None,
) -> Backbone:
    """Finds a backbone, and downloads it if need be.

    Args:
      name: A name from `shortcut list backbones`, hf://OWNER/NAME with or without @REVISION, a
        keras-hub preset or folder, a .keras or .h5 file, or RUN/models/NAME.
      image_shape: (H, W, C) of the images that it will be given. Grey is repeated to RGB.
      input_range: The pixel scaling that a file's model expects. A preset states its own.
      dataset: The data that it will be given, which helps to detect a file's input range.
    """
    if (own := keras_file(name)) is not None:
        return open_own_backbone(own, image_shape, input_range, dataset)
    if not _has_hub_extra():
        raise UserError(
            f"--backbone={name} needs the hub extra. In the clone, run: pip install -e '.[hub]'\n"
            "--backbone=none trains a small network from scratch."
        )
    folder = Path(name).expanduser()
    if repository := _repository(name):
        folder = downloads.download(repository, check=partial(_check_usable, name))
    elif not folder.is_dir():
        return open_preset(name, _known_preset(name), name, image_shape)
    if name.lower() == "mobilenet":
        return open_mobilenet(name, folder, image_shape)
    if siglip.is_siglip(folder):
        return siglip.open_siglip(name, folder, image_shape)
    parts = sorted(p for p in folder.iterdir() if p.suffix in (".json", ".safetensors", ".h5"))
    found = open_preset(name, str(folder), files.digest([*map(content_digest, parts)]), image_shape)
    return dataclasses.replace(found, weight_bytes=sum(part.stat().st_size for part in parts))


def is_downloaded(name: str) -> bool:
    """Whether the backbone can be opened without a download. The check itself is offline."""
    if (own := keras_file(name)) is not None:
        return own.is_file()
    if not _has_hub_extra():
        return False
    if repository := _repository(name):
        return downloads.cached(repository) is not None
    return Path(name).expanduser().is_dir()


def _has_hub_extra() -> bool:
    return importlib.util.find_spec("keras_hub") is not None


def _repository(name: str) -> str | None:
    if name.lower() in BACKBONES:
        return BACKBONES[name.lower()].repository
    return name.removeprefix("hf://") if name.startswith("hf://") else None


def _check_usable(name: str, folder: Path) -> None:
    if not siglip.is_siglip(folder):
        preset_family(name, str(folder))


def _known_preset(name: str) -> str:
    import keras_hub

    if "://" not in name and name not in keras_hub.models.Backbone.presets:
        raise UserError(
            f"There is no backbone {name!r}. Give {', '.join(BACKBONES)}, none, a keras-hub "
            "preset or folder, or a .keras file."
        )
    return name
