"""Stores variables in .npz files, which hold no code and load on any devices."""

import json
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from shortcut_core.base.errors import UserError


def save_variables(path: Path, variables: Sequence[Any], state: object = None) -> None:
    """Writes one variable at a time, so a large ensemble is never in memory twice."""
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("state.json", json.dumps(state))
        for index, variable in enumerate(variables):
            value = np.asarray(variable.numpy())
            if not np.isfinite(value).all():
                raise FloatingPointError("a weight is not finite")
            with archive.open(f"{index}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, value, allow_pickle=False)


def load_variables(path: Path, variables: Sequence[Any]) -> Any:
    """Assigns the stored values, and returns the state that was saved with them."""
    try:
        with zipfile.ZipFile(path) as archive:
            if len(archive.namelist()) != len(variables) + 1:
                raise ValueError("it holds a different number of variables")
            for index, variable in enumerate(variables):
                with archive.open(f"{index}.npy") as file:
                    variable.assign(np.lib.format.read_array(file, allow_pickle=False))
            return json.loads(archive.read("state.json"))
    except (EOFError, KeyError, ValueError, zipfile.BadZipFile) as error:
        raise UserError(
            f"{path} cannot be restored ({error}). Delete it, and that stage will be trained again."
        ) from None
