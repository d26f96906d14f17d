"""The run folders of `out=False`, each of which is deleted once nothing refers to it."""

import shutil
import tempfile
import weakref
from pathlib import Path

_LIVE: "weakref.WeakSet[TemporaryFolder]" = weakref.WeakSet()


class TemporaryFolder:
    """A folder that is deleted when this object is collected, or when Python exits."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="shortcut-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)
        _LIVE.add(self)


def owner_of(path: Path) -> TemporaryFolder | None:
    """The temporary folder that `path` lies in, if any. Keeping it keeps the files."""
    return next((folder for folder in _LIVE if path.is_relative_to(folder.path)), None)
