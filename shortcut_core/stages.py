"""What a running experiment works with: its folder, its devices and its cached stages."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from shortcut_core import files
from shortcut_core.devices import Devices
from shortcut_core.rows import DiskRows, write_rows


@dataclass(frozen=True)
class Workspace:
    folder: Path
    stage_folder: Path
    devices: Devices
    checkpoint_seconds: float = 60.0

    def stage(self, title: str, *inputs: object) -> "Stage":
        """The stage that `inputs` decide. Runs that agree on them can share its files."""
        name = f"{title.replace(' ', '_')}-{files.digest(*inputs)}"
        return Stage(self, title, self.stage_folder / name)

    @contextmanager
    def writing(self, path: Path) -> Iterator[Path]:
        """Every worker runs the block, which may communicate. Only the chief's output is kept."""
        if self.devices.is_chief:
            with files.atomic_write(path) as scratch:
                yield scratch
                self.devices.barrier()  # Nobody may find the file before all have looked for it.
        else:
            with tempfile.TemporaryDirectory() as discarded:
                yield Path(discarded) / path.name
            self.devices.barrier()
        self.devices.barrier()


@dataclass(frozen=True)
class Stage:
    """A folder of work that is done once. A file that is there is whole."""

    workspace: Workspace
    title: str
    folder: Path

    @property
    def key(self) -> str:
        """An input for the stages that build on this one."""
        return self.folder.name

    def path(self, name: str) -> Path:
        return self.folder / name

    def has(self, name: str) -> bool:
        return self.path(name).exists()

    def writing(self, name: str) -> AbstractContextManager[Path]:
        return self.workspace.writing(self.path(name))

    def discard(self, name: str) -> None:
        if self.workspace.devices.is_chief:
            files.remove(self.path(name))

    def json(self, name: str, compute: Callable[[], Any]) -> Any:
        if not self.has(name):
            value = compute()
            with self.writing(name) as scratch:
                files.write_json(scratch, value)
        return files.read_json(self.path(name))

    def rows(self, name: str, compute: Callable[[], Iterable[np.ndarray]]) -> DiskRows:
        if not self.has(name):
            with self.writing(name) as scratch:
                write_rows(scratch, compute())
        return DiskRows(self.path(name))
