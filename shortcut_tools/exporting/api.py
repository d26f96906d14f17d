"""`export`, as a Python function and as a verb of the `shortcut` command."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from shortcut_core.base.errors import UserError
from shortcut_core.base.progress import printable
from shortcut_core.config.presets import resolve
from shortcut_core.data.in_memory import data_in_memory
from shortcut_core.models.loaders.model_paths import stored_classes
from shortcut_core.runs import cli
from shortcut_core.runs.launch import Call
from shortcut_core.runs.temporary import TemporaryFolder
from shortcut_core.runtime.startup import start_tensorflow
from shortcut_tools.exporting.settings import ExportSettings

if TYPE_CHECKING:
    import keras

    from shortcut_tools.exporting.result import ExportResult


def export(
    model: "str | os.PathLike[str] | keras.Model",
    data: Any = None,
    *,
    format: Literal["tflite", "onnx"] | None = None,
    int8: bool = False,
    out: str | os.PathLike[str] | Literal[False] | None = None,
    class_names: str | Sequence[str] | None = None,
    **settings: Any,
) -> "ExportResult":
    """Writes a model as one TFLite or ONNX file, which runs without TensorFlow or this package.

    The file takes uint8 images [N, H, W, C], and gives `probabilities` and `class_index`. It
    carries the class names, and applies the model's decision threshold. It is scored against the
    model on held-out images, and is not written if it loses over a point of accuracy in any group.

    Args:
      model: RUN/models/NAME, a .keras or .h5 file, or a Keras model.
      data: Labelled images, in any form that `train` takes. Default: the data of the run that made
        the model, if that data was a name or a path.
      format: tflite or onnx. Default: the one that `out` ends in, and otherwise tflite.
      int8: Stores the weights in 8 bits, which makes the file three to four times smaller.
      out: The file to write. Default: beside the model's own file, or for a Keras model in the
        working folder. With False, the file is temporary, and is deleted with the result.
      class_names: The names of the model's outputs, in order, for a model that does not carry them.
        Arrays whose labels are 0, 1, ... take these as the names of their classes.
      **settings: Any other flag of `shortcut export`, such as `groups` or `input_range`.

    Raises:
      shortcut_core.UserError: For a bad model, data or setting, an operation that the format lacks,
        or a file that loses accuracy. Nothing is written.

    Example:
      file = shortcut_tools.export("run/models/small", format="onnx", int8=True)
      print(file.summary)
    """
    from shortcut_core.models.portable.conversion import require_converter
    from shortcut_tools.exporting import source

    temporary = TemporaryFolder() if out is False else None
    place = temporary.path if temporary else out or ""
    if format is None:
        format = "onnx" if str(place).lower().endswith(".onnx") else "tflite"
    chosen = {**settings, "format": format, "int8": int8, "out": place}
    if class_names is not None:
        chosen["classes"] = class_names
    stated = resolve(ExportSettings, chosen)
    require_converter(stated.format)
    path = source.keras_path(os.fspath(model)) if isinstance(model, str | os.PathLike) else None
    if path is None and not hasattr(model, "layers"):
        raise UserError(source.NOT_KERAS)
    destination = source.destination(path, stated)
    given, chosen = _with_data(data, chosen, stated, path)
    call: Call[Any] = Call(resolve(ExportSettings, chosen), chosen, given, None)
    start_tensorflow(stated.onednn)
    from shortcut_tools.exporting.run import run_export

    return run_export(call, path or model, destination)


def _with_data(
    data: Any, chosen: dict[str, Any], stated: ExportSettings, path: Path | None
) -> tuple[Any, dict[str, Any]]:
    """The data if it is in memory, and the settings that name it or the data of the model's run."""
    from shortcut_tools.exporting import source

    if data is None and not stated.dataset:
        of_run = source.data_settings_of_run(path)
        source.require_data_of_run(of_run)
        return None, of_run | {name: value for name, value in chosen.items() if name != "dataset"}
    names = stated.classes or (stored_classes(path) if path else None) or ()
    given, chosen = data_in_memory(data, {**chosen, "class_names": names})
    del chosen["class_names"]
    return given, chosen


def export_verb() -> cli.Verb:
    """`export`."""

    def action(*models: str, **chosen: Any) -> None:
        if len(models) > 1:
            raise UserError(f"export takes one model. If {models[1]!r} is data, write --dataset=.")
        print(printable(export(models[0], **chosen).summary))

    return cli.Verb(
        "MODEL [--format=tflite|onnx] [--int8] [--dataset=DATA] [--out=FILE]",
        "Writes a model as one file that runs without TensorFlow, and checks its accuracy.",
        action,
        (ExportSettings,),
        words="a model",
    )
