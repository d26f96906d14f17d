"""Starts and finishes a run: opens its devices, data and folder, and writes its results."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import tensorflow as tf

from shortcut_core.base import files
from shortcut_core.base.errors import UserError, first_line
from shortcut_core.base.progress import say
from shortcut_core.config.data import DataConfig
from shortcut_core.config.model import ModelConfig
from shortcut_core.config.settings import RunSettings, Settings
from shortcut_core.data.dataset import Dataset
from shortcut_core.data.loading import load_dataset
from shortcut_core.data.splits import carving
from shortcut_core.encoders.backbone_names import tolerates_int8
from shortcut_core.encoders.backbones import is_downloaded, open_backbone
from shortcut_core.encoders.opening import settled_precision
from shortcut_core.models.architectures import Builder
from shortcut_core.report.page import Report
from shortcut_core.runs import folder as run_folder
from shortcut_core.runs import migrations
from shortcut_core.runs.export import Form
from shortcut_core.runs.launch import Call
from shortcut_core.runs.machine import describe_machine, peak_memory_gb
from shortcut_core.runs.results import Result
from shortcut_core.runs.temporary import owner_of
from shortcut_core.runtime.devices import Devices, open_devices
from shortcut_core.runtime.gpus import say_devices
from shortcut_core.runtime.stages import Workspace
from shortcut_core.runtime.write_errors import plain_write_errors
from shortcut_core.training.network import Network
from shortcut_core.training.network_choice import choose_network, required_shape

_SMALL_SIDE = 64
_QUICK_BACKBONE = "resnet18"


@dataclass(frozen=True)
class Inputs:
    """What a run starts from. `settings` includes any backbone that was chosen by default."""

    settings: Any
    devices: Devices
    dataset: Dataset
    builder: Builder | None
    started: float

    def network_for(self, dataset: Dataset) -> Network:
        """The network to train on `dataset`, which has the splits that the command made."""
        return choose_network(self.settings, dataset, self.builder, self.devices, exported=True)

    def other_forms(self, name: str) -> Mapping[str, Form]:
        """Any further Keras files to write into models/NAME, by file name."""
        return {}


def load_inputs(
    call: Call[Any],
    earlier: Inputs | None = None,
    verb: str | None = None,
    split: Callable[[Dataset, Any], Dataset] = carving.limited,
) -> Inputs:
    """Opens the devices and reads the data, unless the `earlier` inputs have the same data.

    If `verb` is given and there is no --out, it also looks under runs/ for a matching run from an
    earlier release, to resume it. `split` must then split the data as the verb will.
    """
    started, settings = time.monotonic(), call.settings
    devices = open_devices(settings)
    if earlier is None:
        say_devices(devices, settings.devices)
    if earlier and _data_choices(earlier.settings) == _data_choices(settings):
        dataset = earlier.dataset
    else:
        dataset = _load(call, call.earlier_run)
    side = max(dataset.image_shape[:2])
    if (
        getattr(settings, "photo_backbone", None)
        and settings.backbone is None
        and side > _SMALL_SIDE
    ):
        backbone = _default_backbone(settings, dataset)
        say(f"The images are over {_SMALL_SIDE} px, so this run takes --backbone={backbone}.")
        settings = call.settings_with(backbone=backbone)
    elif ModelConfig.of(settings).uses_backbone and side <= _SMALL_SIDE and not settings.image_size:
        say(f"The images are {side} px. A pretrained backbone sees more with --image_size=224.")
    if verb and not settings.out:
        settings, dataset = migrations.find_run(
            run_folder.RUNS, verb, settings, dataset, partial(_load, call), split
        )
    settings = _with_encoder_precision(settings, dataset, devices)
    return Inputs(settings, devices, dataset, call.builder, started)


def _default_backbone(settings: Settings, dataset: Dataset) -> str:
    """The verb's own default, or resnet18 if every step runs the backbone or the download fails."""
    if settings.trains_on_pixels:
        return _QUICK_BACKBONE
    try:
        open_backbone(str(settings.photo_backbone), dataset.image_shape)
    except UserError as error:
        if not is_downloaded(_QUICK_BACKBONE):
            raise
        say(first_line(error))
        return _QUICK_BACKBONE
    return str(settings.photo_backbone)


def _with_encoder_precision(settings: Any, dataset: Dataset, devices: Devices) -> Any:
    """Resolves `auto`, so that config.json records the choice and a resumed run keeps it."""
    backbone = ModelConfig.of(settings).backbone
    if settings.encoder_precision != "auto" or not tolerates_int8(backbone):
        return settings
    stored = run_folder.stored_encoder_precision(settings)
    chosen = stored or settled_precision(str(backbone), dataset, settings, devices)
    return dataclasses.replace(settings, encoder_precision=chosen)


def _load(call: Call[Any], earlier_run: Path | None) -> Dataset:
    """Reads the call's data. With an `earlier_run`, it is read and split as in that run."""
    shape = required_shape(ModelConfig.of(call.settings))
    if earlier_run is None:
        return load_dataset(call.settings, call.given, shape)
    complete, ranges = migrations.carving_of(earlier_run), migrations.grey_ranges_of(earlier_run)
    return load_dataset(call.settings, call.given, shape, complete=complete, ranges=ranges)


def _data_choices(settings: RunSettings) -> tuple[object, ...]:
    model = ModelConfig.of(settings)
    return DataConfig.of(settings), settings.photo_size, model.pretrained, model.backbone


@contextmanager
def open_workspace(
    settings: RunSettings, devices: Devices, verb: str, fingerprints: Mapping[str, Any]
) -> Iterator[Workspace]:
    """Locks the run folder while the block runs. `fingerprints` identify the data and models."""
    folder = run_folder.folder_for(settings, verb, fingerprints, devices.precision)
    is_temporary = owner_of(folder) is not None
    if is_temporary and devices.workers > 1:
        raise UserError("Several workers cannot run with out=False. Give a folder that all share.")
    stages = folder / "stages"
    if settings.stage_dir:
        stages = Path(settings.stage_dir).expanduser()
    claim = run_folder.claim(folder, settings, verb, fingerprints, devices.precision)
    resumed = (folder / "config.json").exists()
    try:
        with claim if devices.is_chief else contextlib.nullcontext(), plain_write_errors(folder):
            devices.barrier()
            if not is_temporary:
                say(f"{'Resuming' if resumed else 'Starting'} {folder}")
            alias = migrations.stage_alias(folder, stages, devices.precision)
            yield Workspace(folder, stages, devices, settings.checkpoint_seconds, alias)
    except tf.errors.ResourceExhaustedError as error:
        raise UserError(
            f"Out of memory: {error.message.splitlines()[0][:200]}\n"
            "Free some and run the same command again to resume, or lower --batch_size."
        ) from None
    except (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError):
        if devices.workers == 1:
            raise
        raise UserError("A worker was lost. Start all the workers again to resume.") from None


def publish(
    workspace: Workspace, results: Mapping[str, Any], report: Report, started: float
) -> Result:
    """Writes report.html, then results.json, whose presence means that the run is complete."""
    with workspace.writing(workspace.folder / "report.html") as scratch:
        scratch.write_text(report.html(), encoding="utf-8")
    cost = {
        "seconds": {"total": time.monotonic() - started, **workspace.devices.stopwatch.seconds},
        "peak_memory_gb": peak_memory_gb(),
        "machine": describe_machine(workspace.devices.names, workspace.devices.workers),
    }
    content = {"format_version": run_folder.FORMAT_VERSION, "finding": report.finding, **results}
    with workspace.writing(workspace.folder / "results.json") as scratch:
        files.write_json(scratch, content | {"cost": cost})
    return Result(
        workspace.folder, files.read_json(workspace.folder / "results.json"), report.summary()
    )
