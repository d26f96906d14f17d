"""Opens an Encoder for a dataset, in the precision that suits the data and the processor."""

import platform

import numpy as np

from shortcut_core.base import files
from shortcut_core.base.errors import UserError, first_line
from shortcut_core.base.progress import say
from shortcut_core.base.resources import free_memory, require_memory
from shortcut_core.config.settings import RunSettings
from shortcut_core.data.cache import cache_folder
from shortcut_core.data.dataset import Dataset
from shortcut_core.encoders import int8
from shortcut_core.encoders.backbone_names import tolerates_int8
from shortcut_core.encoders.backbones import open_backbone
from shortcut_core.encoders.features import Encoder
from shortcut_core.runtime.devices import Devices

_FEWEST_FOR_INT8 = 200  # Converting a model takes as long as int8 saves on this many images.
# A first `fix` over SigLIP takes up to this many times the image network's weights, beyond what
# TensorFlow has taken: for Keras, LiteRT, the conversion, the audit and the exports.
_WEIGHT_COPIES = 6
_SMALLER_BACKBONE = "Close other programs, or give --backbone=resnet18 --language_model=none."


def settled_precision(name: str, dataset: Dataset, settings: RunSettings, devices: Devices) -> str:
    """Chooses float32 or int8 for a backbone. All workers make the same choice.

    Each computer is timed once, and its result is cached.
    """
    if not tolerates_int8(name) or "CPU" not in devices.names[0]:
        return "float32"
    if settings.encoder_precision != "auto":
        return settings.encoder_precision
    if sum(map(len, dataset.splits.values())) < _FEWEST_FOR_INT8:
        return "float32"
    computer = files.digest(platform.node(), "a transformer in int8 against float32")
    record = cache_folder(settings) / "processors" / f"{computer}.json"
    if not record.is_file():
        with files.atomic_write(record) as scratch:
            files.write_json(scratch, "int8" if int8.is_quicker() else "float32")
    is_slower = devices.on_any_worker(np.array([files.read_json(record) != "int8"]))[0]
    return "float32" if is_slower else "int8"


def open_encoder(
    name: str, dataset: Dataset, settings: RunSettings, devices: Devices, input_range: str = "auto"
) -> Encoder:
    """Opens a backbone, named as for `open_backbone`. Callers on these devices share an Encoder."""
    backbone = open_backbone(name, dataset.image_shape, input_range, dataset)
    in_int8 = settled_precision(name, dataset, settings, devices) == "int8"
    key = (backbone.identity, in_int8, cache_folder(settings))
    if key not in devices.loaded:
        # Encoders of the same network in the two precisions share one allowance.
        is_counted = any(identity == backbone.identity for identity, *_ in devices.loaded)
        if settings.check_memory and backbone.weight_bytes and not is_counted:
            needed, what = _WEIGHT_COPIES * backbone.weight_bytes, f"The backbone {name}"
            require_memory(needed, free_memory(), what, "of memory", _SMALLER_BACKBONE)
        devices.loaded[key] = Encoder(backbone, devices, cache_folder(settings), in_int8)
    return devices.loaded[key]


def open_for_audit(
    name: str, spare: Encoder | None, dataset: Dataset, settings: RunSettings, devices: Devices
) -> Encoder | None:
    """Opens an audit's default backbone, or returns `spare` if that one is unavailable."""
    try:
        encoder = open_encoder(name, dataset, settings, devices)
    except UserError as error:
        instead = f"uses {spare.backbone.name}" if spare else "leaves out the cues that need one"
        say(f"The audit has no backbone {name}, and {instead}: {first_line(error)}")
        return spare
    encoder.saves_memory = True  # It runs beside a larger and slower backbone.
    return encoder
