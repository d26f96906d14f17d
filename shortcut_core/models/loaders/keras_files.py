"""Loads a .keras or .h5 file of Keras 2 or 3, without running any code that it carries."""

import io
import json
import warnings
import zipfile
from pathlib import Path

import h5py
import keras

from shortcut_core.base.errors import UserError, first_line
from shortcut_core.models.loaders import keras2

_OWN_LOADING = "For custom or Lambda layers, load it yourself and pass it to the Python API."


def load_model(path: Path) -> keras.Model:
    """The file's model, uncompiled. Raises UserError for one that is damaged or carries code."""
    if not path.is_file() or not (h5py.is_hdf5(path) or zipfile.is_zipfile(path)):
        raise UserError(
            f"{path} is not a .keras or .h5 file, or is cut short. "
            "Make one with model.save('model.keras')."
        )
    # h5py also accepts a zip file whose weights happen to start at a power of two.
    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK" or not h5py.is_hdf5(path)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return _load_zip(path) if is_zip else _load_h5(path)
    except UserError:
        raise
    except keras2.UnsupportedLayer as layer:
        raise UserError(
            f"{path} cannot be loaded safely: it holds {first_line(layer)}.\n"
            f"Export it as a SavedModel. {_OWN_LOADING}"
        ) from None
    except Exception as error:  # A damaged file raises errors of every type.
        raise UserError(
            f"{path} is damaged or cannot be loaded safely: {first_line(error)}\n{_OWN_LOADING}"
        ) from None


def _load_zip(path: Path) -> keras.Model:
    with zipfile.ZipFile(path) as archive:
        if damaged := archive.testzip():  # Keras reads the weights without checking them.
            raise ValueError(f"the checksum of {damaged} is wrong")
        version = json.loads(archive.read("metadata.json"))["keras_version"]
        if not version.startswith("2."):
            return keras.saving.load_model(path, compile=False, safe_mode=True)
        with h5py.File(io.BytesIO(archive.read("model.weights.h5"))) as weights:
            _check_self_contained(weights)
            return keras2.from_keras_file(json.loads(archive.read("config.json")), weights)


def _load_h5(path: Path) -> keras.Model:
    with h5py.File(path) as file:
        if "model_config" not in file.attrs:
            raise UserError(f"{path} holds only weights. Save the whole model with model.save.")
        _check_self_contained(file)
        if not str(file.attrs.get("keras_version", "")).startswith("3."):
            return keras2.from_h5(json.loads(file.attrs["model_config"]), file)
    return keras.saving.load_model(path, compile=False, safe_mode=True)


def _check_self_contained(file: h5py.File) -> None:
    """Refuses an HDF5 file that links to other files, which a model has no reason to do."""

    def points_outside(name: str, link: object) -> bool | None:
        if not isinstance(link, h5py.HardLink):
            return True
        item = file[name]
        if isinstance(item, h5py.Dataset) and (item.external or item.is_virtual):
            return True
        return None  # Any other value ends the visit.

    if file.visititems_links(points_outside):
        raise ValueError("it refers to other files")
