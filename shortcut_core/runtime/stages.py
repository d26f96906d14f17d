"""A run's workspace: its folder, its devices and its cached stages of work."""

import tempfile
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from shortcut_core.base import files
from shortcut_core.base.progress import say
from shortcut_core.base.rows import DiskRows, write_rows

if TYPE_CHECKING:  # The audit keeps stages too, and is imported without TensorFlow.
    from shortcut_core.runtime.devices import Devices

_VISIBLE_WITHIN_SECONDS = 120  # NFS caches "no such file" for up to a minute.

Alias = Callable[[str, tuple[object, ...], int], Path | None]
"""Given a stage's title, inputs and version, finds its folder under an earlier release's name."""


@dataclass(frozen=True)
class Workspace:
    """A run's folder, and the folder of stages that it may share with other runs."""

    folder: Path
    stage_folder: Path
    devices: "Devices"
    checkpoint_seconds: float = 60.0
    alias: Alias | None = None
    verdicts: dict[Path, bool] = field(default_factory=dict)  # Whether each file seen was intact.

    def stage(self, title: str, *inputs: object, version: int = 1) -> "Stage":
        """Returns the stage for these inputs. Runs with equal inputs can share its files.

        Increase `version` when a change to the code changes the result for the same inputs. Stages
        that take this one's key as an input are then recomputed too.
        """
        name = stage_name(title, *inputs, self.devices.precision, version)
        found = self.alias(title, inputs, version) if self.alias else None
        return Stage(self, title, found or self.stage_folder / name)

    def stage_named(self, key: str) -> "Stage":
        """Returns the stage with this `Stage.key`, for files that depend only on that stage."""
        return Stage(self, key, self.stage_folder / key)

    @contextmanager
    def writing(self, path: Path) -> Iterator[Path]:
        """Yields a temporary path that becomes `path`.

        Every worker runs the block, so it may use collectives. Only the chief's file is kept.
        """
        if self.devices.is_chief:
            with files.atomic_write(path) as scratch:
                yield scratch
                self.devices.barrier()  # All workers must first finish checking for the file.
        else:
            with tempfile.TemporaryDirectory() as discarded:
                yield Path(discarded) / path.name
            self.devices.barrier()
        self.devices.barrier()
        _await_file(path)


def stage_name(title: str, *inputs: object) -> str:
    """Returns the name of a stage's folder: its title and a hash of its inputs."""
    return f"{title.replace(' ', '_')}-{files.digest(*inputs)}"


def _await_file(path: Path) -> None:
    """Waits for the chief's file, which a shared file system may be slow to show."""
    deadline = time.monotonic() + _VISIBLE_WITHIN_SECONDS
    while not path.exists():
        if time.monotonic() > deadline:
            raise OSError(f"{path} never appeared. All workers must share the run's folder")
        time.sleep(0.5)


@dataclass(frozen=True)
class Stage:
    """A folder of results that are computed once. A damaged file in it is computed again."""

    workspace: Workspace
    title: str
    folder: Path

    @property
    def key(self) -> str:
        """The stage's identity, to use as an input of stages that depend on it."""
        return self.folder.name

    def path(self, name: str) -> Path:
        """Returns the path of one of the stage's files."""
        return self.folder / name

    def has(self, name: str) -> bool:
        """Returns whether the file exists and is intact."""
        path, verdicts = self.path(name), self.workspace.verdicts
        if not path.exists():
            return False
        if path not in verdicts:
            verdicts[path] = _is_intact(path)
            if not verdicts[path]:
                say(f"{path} is damaged, and is being made again.")
        return verdicts[path]

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yields a temporary path, which becomes the file `name` if the block succeeds."""
        path = self.path(name)
        with self.workspace.writing(path) as scratch:
            yield scratch
            if self.workspace.devices.is_chief and path.suffix != ".npz":
                files.seal(path, scratch)
        self.workspace.verdicts[path] = True

    def discard(self, name: str) -> None:
        """Removes a file that is no longer needed."""
        if self.workspace.devices.is_chief:
            files.remove(self.path(name))

    def json(self, name: str, compute: Callable[[], Any]) -> Any:
        """Returns a stored JSON value, calling `compute` if it is not stored yet."""
        if not self.has(name):
            value = compute()
            with self.writing(name) as scratch:
                files.write_json(scratch, value)
        return files.read_json(self.path(name))

    def rows(self, name: str, compute: Callable[[], Iterable[np.ndarray]]) -> DiskRows:
        """Returns a stored array, calling `compute` for its parts if it is not stored yet."""
        if not self.has(name):
            with self.writing(name) as scratch:
                write_rows(scratch, compute())
        return DiskRows(self.path(name))


def _is_intact(path: Path) -> bool:
    """Checks a file's checksum. An .npz has its own, and a file with none must at least open."""
    if files.checksum_path(path).exists():
        return files.is_intact(path)
    try:
        if path.suffix == ".npz":
            with zipfile.ZipFile(path) as archive:
                return bool(archive.namelist()) and archive.testzip() is None
        if path.suffix == ".npy":
            DiskRows(path)
        elif path.suffix == ".json":
            files.read_json(path)
    except (EOFError, NotImplementedError, OSError, ValueError, zipfile.BadZipFile):
        return False
    return True
