"""The start of every API call: checks its arguments, and then loads TensorFlow."""

import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from shortcut_core.base.errors import UserError
from shortcut_core.config.data import DataConfig
from shortcut_core.config.presets import resolve
from shortcut_core.config.settings import RunSettings
from shortcut_core.data.cache import cache_folder
from shortcut_core.data.dataset import Dataset
from shortcut_core.data.in_memory import data_in_memory as data_in_memory
from shortcut_core.runs import migrations
from shortcut_core.runs.temporary import TemporaryFolder
from shortcut_core.runtime.startup import start_tensorflow

S = TypeVar("S", bound=RunSettings)

_MODEL_SETTINGS = ("backbone", "pretrained", "deploy")  # Those that can name a Keras file.


@dataclass(frozen=True)
class Call(Generic[S]):
    """A verb's checked arguments.

    Attributes:
      settings: Every setting, from the defaults, the preset and the user's choices.
      chosen: The settings that the user gave.
      given: Data in memory, which takes the place of --dataset.
      builder: The user's function that builds a network.
      kept: Settings that are fixed although the user did not give them: those of an earlier
        release's run that the call resumes, or the `out` of a temporary run.
      earlier_run: The folder of that earlier release's run.
      temporary: With `out=False`, the folder that holds the run.
    """

    settings: S
    chosen: Mapping[str, Any]
    given: Dataset | None
    builder: Callable[..., Any] | None
    kept: Mapping[str, Any] = field(default_factory=dict)
    earlier_run: Path | None = None
    temporary: TemporaryFolder | None = None

    def settings_with(self, **changes: Any) -> S:
        """The settings that the call would have if the user had also given `changes`."""
        return resolve(type(self.settings), {**self.kept, **self.chosen, **changes})


def _with_models_as_files(chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Saves each Keras model among the settings into the cache, and puts its path in its place."""
    if "keras" not in sys.modules:  # No argument can be a Keras model, and the import is slow.
        return dict(chosen)
    from shortcut_core.models.model_cache import cached_file, is_keras_model

    folder = cache_folder(DataConfig(cache_dir=chosen.get("cache_dir", ""))) / "models"
    return {
        name: str(cached_file(value, name, folder))
        if name in _MODEL_SETTINGS and is_keras_model(value)
        else value
        for name, value in chosen.items()
    }


def begin(
    kind: type[S], data: Any, builder: Callable[..., Any] | None, chosen: Mapping[str, Any]
) -> Call[S]:
    """Checks the settings before it loads TensorFlow, so that a typo is reported at once."""
    if builder is not None and (not callable(builder) or hasattr(builder, "layers")):
        raise UserError(
            "`build_network` takes a function of the image shape and the number of classes. To "
            "start from a Keras model, give it as `pretrained` or `backbone`."
        )
    given, chosen = data_in_memory(data, _with_models_as_files(chosen))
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
