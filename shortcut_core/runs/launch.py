"""The start of every API call, up to the point where TensorFlow is needed."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from shortcut_core.base.errors import UserError
from shortcut_core.config.presets import resolve
from shortcut_core.config.settings import RunSettings
from shortcut_core.data.arrays import from_arrays, from_tf_data
from shortcut_core.data.dataset import Dataset
from shortcut_core.runs import migrations
from shortcut_core.runs.temporary import TemporaryFolder
from shortcut_core.runtime.startup import start_tensorflow

S = TypeVar("S", bound=RunSettings)


@dataclass(frozen=True)
class Call(Generic[S]):
    """A verb's checked arguments."""

    settings: S
    chosen: Mapping[str, Any]  # The settings that the user gave.
    given: Dataset | None  # Data in memory, in place of --dataset.
    builder: Callable[..., Any] | None
    kept: Mapping[str, Any] = field(default_factory=dict)  # Settings that the user did not give.
    earlier_run: Path | None = None  # The folder of an earlier release's run that it resumes.
    temporary: TemporaryFolder | None = None  # With out=False, where the run folder lies.

    def settings_with(self, **changes: Any) -> S:
        """What the settings would be, had the user given these too."""
        return resolve(type(self.settings), {**self.kept, **self.chosen, **changes})


def data_in_memory(data: Any, chosen: Mapping[str, Any]) -> tuple[Dataset | None, dict[str, Any]]:
    """The Dataset, if `data` is in memory, and the user's settings with `dataset` naming it."""
    if isinstance(data, tuple):
        data = from_arrays(*data)
    elif hasattr(data, "element_spec"):
        data = from_tf_data(data, cache_dir=str(chosen.get("cache_dir", "")))
    elif not isinstance(data, Dataset | Path | str | None):
        raise UserError(
            "Data must be a name, a path, (images, labels), a tf.data.Dataset or a Dataset."
        )
    if isinstance(data, Dataset):
        return data, {**chosen, "dataset": data.name}
    return None, dict(chosen) if data is None else {**chosen, "dataset": str(data)}


def begin(
    kind: type[S], data: Any, builder: Callable[..., Any] | None, chosen: Mapping[str, Any]
) -> Call[S]:
    """Checks the settings before it loads TensorFlow, so that a typing slip is told at once."""
    given, chosen = data_in_memory(data, chosen)
    has_own_network = builder is not None or chosen.get("network") or chosen.get("pretrained")
    if getattr(kind, "photo_backbone", None) and has_own_network:
        chosen = {"backbone": "none", **chosen}
    out, temporary, kept = chosen.pop("out", None), None, {}
    if out is False:
        temporary = TemporaryFolder()
        kept = {"out": str(temporary.path / "run")}
    elif isinstance(out, str | os.PathLike):
        chosen["out"] = os.fspath(out)
    elif out is not None:
        raise UserError(f"`out` takes the path of a folder, or False to keep none, not {out!r}.")
    settings = resolve(kind, kept | chosen)
    call = Call(settings, chosen, given, builder, kept, temporary=temporary)
    if kept := migrations.kept_settings(settings, chosen):
        settings = resolve(kind, kept | chosen)
        call = Call(settings, chosen, given, builder, kept, Path(settings.out).expanduser())
    start_tensorflow(settings.onednn)
    return call
