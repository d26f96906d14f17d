"""DIVINE's Python API. The command line calls the same functions."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from divine_tf.settings import DivineAuditSettings, DivineSettings
from shortcut_core.runs.launch import begin
from shortcut_core.runs.results import Result

_SWEEP_MEASURES = {
    "mean accuracy": ("mean_accuracy",),
    "clean accuracy": ("clean_accuracy",),
    "own-gradient accuracy": ("own_gradient_accuracy",),
}


def train(
    data: Any = None, build_network: Callable[..., Any] | None = None, **settings: Any
) -> Result:
    """Runs DIVINE and its comparisons, and writes a run folder. The same call again resumes it.

    Args:
      data: A dataset's name or path, `(images, labels)`, a `tf.data.Dataset` of such pairs, or the
        result of `shortcut_core.from_arrays` or `from_tf_data`.
      build_network: Takes an image shape (H, W, C) and a number of classes, and returns a fresh
        Keras classifier of images in [0, 1]. It may give logits or probabilities.
      **settings: Any of the command line's flags, `preset` included.

    Raises:
      shortcut_core.UserError: For bad data or settings, before any training.

    Example:
      result = divine_tf.train("photos/", methods="baseline,divine")
      print(result.models["divine"]["mean_accuracy"])
    """
    call = begin(DivineSettings, data, build_network, settings)
    from divine_tf.experiment import DivineExperiment
    from shortcut_core.runs.experiment import run_experiment
    from shortcut_core.runs.lifecycle import load_inputs

    return run_experiment(DivineExperiment(load_inputs(call, verb="train")))


def sweep(
    over: str,
    values: Sequence[Any] | str,
    data: Any = None,
    build_network: Callable[..., Any] | None = None,
    **settings: Any,
) -> Result:
    """Runs `train` for each of the `values` of the setting `over`, sharing unchanged stages.

    Args:
      over: The name of a setting.
      values: The values to try, as a list or separated by commas.
      data: As for `train`.
      build_network: As for `train`.
      **settings: As for `train`.

    Example:
      divine_tf.sweep("suppress_percent", [1, 3], "photos/", evaluate_on="validation")
    """
    call = begin(DivineSettings, data, build_network, settings)
    from divine_tf.experiment import DivineExperiment
    from shortcut_core.runs.sweep import run_sweep

    return run_sweep(call, over, values, DivineExperiment, lambda _: _SWEEP_MEASURES)


def audit(model: Any, data: Any = None, **settings: Any) -> Result:
    """Shows what a trained classifier relies on. `results["warnings"]` lists what stood out.

    Args:
      model: A Keras model, which is left unchanged; or a .keras file, or RUN/models/NAME.
      data: As for `train`. Give the data that the model was trained on.
      **settings: Any flag of `divine audit`.

    Example:
      print(divine_tf.audit("run/models/baseline", "photos/").results["warnings"])
    """
    call = begin(DivineAuditSettings, data, None, settings)
    from divine_tf.auditing import run_audit

    return run_audit(call, str(model) if isinstance(model, Path) else model)
