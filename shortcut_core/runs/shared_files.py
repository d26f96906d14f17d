"""Avoids writing a large backbone twice: within a run folder, and among the runs beside it."""

import contextlib
import shutil
from collections.abc import Mapping
from pathlib import Path

import keras
import tensorflow as tf

from shortcut_core.base import files
from shortcut_core.base.source import source_digest
from shortcut_core.encoders.features import Encoder
from shortcut_core.models.identity import content_digest, fingerprint

_NETWORK_RECORD = ".network"
_SMALLEST_LINKED = 2**20  # Bytes.


def checksums_of(folder: Path) -> dict[str, str]:
    """The SHA-256 of each file below the folder, by its relative path."""
    written = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): content_digest(path) for path in written}


def link_to_siblings(folder: Path, checksums: Mapping[str, str]) -> None:
    """Replaces each large file that another model's folder has too by a hard link to that file.

    Keras files are left alone, since Keras saves over one in place, which would change both.
    """
    for name, checksum in checksums.items():
        own = folder / name
        if own.stat().st_size < _SMALLEST_LINKED or own.suffix == ".keras":
            continue
        twins = (other / name for other in folder.parent.glob("[!.]*") if (other / name).is_file())
        if twin := next((one for one in twins if content_digest(one) == checksum), None):
            with contextlib.suppress(OSError), files.atomic_write(own) as link:
                link.hardlink_to(twin)  # Some file systems have no links, and keep the copy.


def network_key(model: keras.Model, encoder: Encoder | None, *inputs: object) -> str | None:
    """Identifies the files of a head on the encoder's backbone. None for any other model.

    `inputs` are JSON values for whatever else the files depend on.
    """
    _, *parts = model.layers
    if encoder is None or len(parts) != 2 or parts[0] is not encoder.models().pooled:
        return None
    versions = source_digest(), tf.__version__, keras.__version__
    return files.digest(encoder.backbone.identity, fingerprint(parts[1]), versions, inputs)


def record_network(folder: Path, key: str) -> None:
    """Lets later exports find the folder, which so far holds only model.keras and saved_model."""
    files.write_json(folder / _NETWORK_RECORD, {"key": key, "sha256": checksums_of(folder)})


def copy_network(runs: Path, key: str, folder: Path) -> bool:
    """Copies model.keras and saved_model from an intact export with this key in any of the `runs`.

    Returns whether there was one. If not, `folder` is left empty.
    """
    for path in sorted(runs.glob(f"*/models/*/{_NETWORK_RECORD}")):
        with contextlib.suppress(KeyError, OSError, TypeError, ValueError):
            if (record := files.read_json(path))["key"] != key:
                continue
            shutil.copyfile(path.with_name("model.keras"), folder / "model.keras")
            shutil.copytree(path.with_name("saved_model"), folder / "saved_model")
            if checksums_of(folder) == record["sha256"]:
                return True
        files.remove(folder / "model.keras")
        files.remove(folder / "saved_model")
    return False
