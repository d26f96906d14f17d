"""Opens --model and its data. For a model from a run, the data is split as it was in that run."""

import dataclasses
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from shortcut_core.base import files
from shortcut_core.data.loading import load_dataset
from shortcut_core.data.splits import carving
from shortcut_core.models.loaders.loading import OpenedModel, open_model
from shortcut_core.models.loaders.model_paths import is_export, model_file
from shortcut_core.runs import migrations
from shortcut_core.runs.launch import Call
from shortcut_core.runs.model_ranges import trained_grey_ranges
from shortcut_core.runtime.devices import Devices

_SPLIT_SETTINGS = ("split_seed", "validation_fraction", "test_fraction")


@dataclass(frozen=True)
class UsersModel:
    """The user's model. `unseen` names a split that it is known not to have been trained on."""

    opened: OpenedModel
    unseen: str | None


def _run_of(source: Any) -> Path | None:
    if not isinstance(source, str | Path) or not is_export(path := model_file(source)):
        return None
    run = path.resolve().parents[min(2, len(path.resolve().parents) - 1)]
    return run if (run / "config.json").is_file() else None


def _splits_of(run: Path | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """The run's split settings and its splits' fingerprints. Both are empty if there is no run."""
    try:
        config = files.read_json(run / "config.json") if run else {}
        return {name: config["settings"][name] for name in _SPLIT_SETTINGS}, config["fingerprints"][
            "data"
        ]
    except (KeyError, TypeError, ValueError):
        return {}, {}


def open_users_model(call: Call[Any], source: Any, devices: Devices) -> UsersModel:
    """Opens a model in any form that `open_model` takes, and finds a split that it never saw."""
    run = _run_of(source)
    split_settings, fingerprints = _splits_of(run)
    settings = dataclasses.replace(
        call.settings,
        **{name: value for name, value in split_settings.items() if name not in call.chosen},
    )
    carved_for = call.earlier_run or run
    complete = migrations.carving_of(carved_for) if carved_for else carving.complete
    load = partial(load_dataset, complete=complete, ranges=trained_grey_ranges(source))
    opened = open_model(source, settings, devices, call.given, load)
    dataset = opened.dataset
    unseen = [
        name
        for name, split in dataset.splits.items()
        if name != "train"
        and (name not in dataset.carved or fingerprints.get(name) == split.fingerprint())
    ]
    return UsersModel(
        opened, settings.evaluate_on if settings.evaluate_on in unseen else next(iter(unseen), None)
    )
