"""`evaluate`, as a function and as a verb of the command line."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from shortcut_core.base.errors import UserError
from shortcut_core.data.dataset import Dataset
from shortcut_core.data.in_memory import is_frame
from shortcut_core.data.tables.columns import is_usual_label_column
from shortcut_core.runs import cli
from shortcut_core.runs.given_images import given_images
from shortcut_core.runs.launch import begin
from shortcut_tools.evaluating.result import Evaluation
from shortcut_tools.evaluating.settings import EvaluateSettings


def _is_unlabelled_in_memory(data: Any, settings: Mapping[str, Any]) -> bool:
    if hasattr(data, "element_spec"):
        spec = data.element_spec
        return not (isinstance(spec, tuple) or (isinstance(spec, Mapping) and "label" in spec))
    if is_frame(data):
        titles = map(str, data.columns)
        return "label_column" not in settings and not any(map(is_usual_label_column, titles))
    return not isinstance(data, str | os.PathLike | tuple | Dataset | None)


def evaluate(
    data: Any = None,
    model: Any = None,
    *,
    groups: str | Sequence[str] | None = None,
    fail_above: float | None = None,
    allow: str | Sequence[str] | None = None,
    out: str | os.PathLike[str] | Literal[False] | None = None,
    **settings: Any,
) -> Evaluation:
    """Scores models on new images, and says whether those have moved from the training images.

    With labels, it gives each model's accuracy by class and condition, paired intervals for the
    differences between models, and the worst mistakes. The check for drift needs no labels.

    Args:
      data: The new images, all of which are used. With labels: a folder of class folders, a table,
        `(images, labels)`, a DataFrame or a `tf.data.Dataset`. Without: a plain folder, a table, an
        array, or a list of paths or of arrays. Whole-number labels in memory are the positions of
        the model's outputs.
      model: RUN/models/NAME, a model's file, a Keras model or a function of images. For several,
        give a list, or a dictionary by name. Only RUN/models/NAME holds the record of the training
        images that the check for drift needs.
      groups: The columns that hold the conditions. Default: all with 2 to 20 values, or if there
        are none, the conditions that a model infers.
      fail_above: Sets the result's `exit_status` to 3 if a change is stronger than this, from 0 to
        1, or if the images could not be checked.
      allow: Changes that `fail_above` lets pass: exposure, quality, color, conditions or features.
      out: The run folder, or False to keep none. Default: a folder under runs/.
      **settings: Any other flag of `shortcut evaluate`, such as `label_column`.

    Raises:
      shortcut_core.UserError: For bad data or settings, or a model that cannot be read.

    Example:
      result = shortcut_tools.evaluate("today/", ["run/models/baseline", "run/models/fixed"])
      print(result.summary, result.drift, result.models["fixed"]["accuracy"])
    """
    named = {"groups": groups, "fail_above": fail_above, "allow": allow, "out": out}
    settings |= {name: value for name, value in named.items() if value is not None}
    if data is None and "dataset" not in settings:
        raise UserError("evaluate needs the data. Give a folder of images, a table or arrays.")
    unlabelled = None
    if _is_unlabelled_in_memory(data, settings):
        unlabelled, data = given_images(data, settings), "images"
    call = begin(EvaluateSettings, data, None, settings)
    from shortcut_tools.evaluating.opening import named_models
    from shortcut_tools.evaluating.run import run_evaluate

    return run_evaluate(call, named_models(model), unlabelled)


VERB = cli.Verb(
    "DATA --model=A [--model=B ...] [--fail_above=STRENGTH]",
    "Scores models on new images, and checks whether those differ from the training images.",
    evaluate,
    (EvaluateSettings,),
    needs=("model",),
    repeats=("model",),
    takes_data=True,
)
