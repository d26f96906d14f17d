"""Opens a run: its devices, its data, its network and its folder, each checked before training."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tensorflow as tf

from shortcut_core import files
from shortcut_core.data.dataset import Dataset
from shortcut_core.data.loading import load_dataset
from shortcut_core.devices import Devices, open_devices
from shortcut_core.errors import UserError
from shortcut_core.models.source import Network, choose_network, required_shape
from shortcut_core.progress import say
from shortcut_core.report.page import Report
from shortcut_core.runs import folder as run_folder
from shortcut_core.runs.launch import Call
from shortcut_core.runs.machine import describe_machine, peak_memory_gb
from shortcut_core.runs.results import Result
from shortcut_core.settings import RunSettings
from shortcut_core.stages import Workspace


@dataclass(frozen=True)
class Inputs:
    """What a run starts from."""

    devices: Devices
    dataset: Dataset
    network_for: Callable[[Dataset], Network]  # Takes the dataset as the method has split it.
    started: float


def load_inputs(call: Call[Any]) -> Inputs:
    started, settings = time.monotonic(), call.settings
    devices = open_devices(settings)
    dataset = load_dataset(settings, call.given, required_shape(settings))
    return Inputs(
        devices, dataset, lambda data: choose_network(settings, data, call.builder), started
    )


@contextmanager
def open_workspace(
    settings: RunSettings, devices: Devices, verb: str, fingerprints: Mapping[str, Any]
) -> Iterator[Workspace]:
    folder = run_folder.folder_for(settings, verb, fingerprints)
    stages = folder / "stages"
    if settings.stage_dir:
        stages = Path(settings.stage_dir).expanduser()
    claim = run_folder.claim(folder, settings, verb, fingerprints)
    resumed = (folder / "config.json").exists()
    try:
        with claim if devices.is_chief else contextlib.nullcontext():
            devices.barrier()
            say(f"{'Resuming' if resumed else 'Starting'} {folder}")
            yield Workspace(folder, stages, devices, settings.checkpoint_seconds)
    except tf.errors.ResourceExhaustedError as error:
        raise UserError(
            f"Out of memory or disk space: {error.message.splitlines()[0][:200]}\n"
            "Free some and run the same command again to resume, or lower --batch_size."
        ) from None
    except (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError):
        if devices.workers == 1:
            raise
        raise UserError("A worker was lost. Start all the workers again to resume.") from None


def publish(
    workspace: Workspace, results: Mapping[str, Any], report: Report, started: float
) -> Result:
    """Writes report.html, then results.json, whose presence says that the run is complete."""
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
