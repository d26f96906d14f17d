"""DiffDiv's Python API. The command line calls the same functions."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from diffdiv_tf.settings import DiffDivSettings, SelectSettings
from shortcut_core.base.errors import UserError
from shortcut_core.runs.launch import begin
from shortcut_core.runs.results import Result


def train(
    data: Any = None, build_network: Callable[..., Any] | None = None, **settings: Any
) -> Result:
    """Trains an ensemble under each condition, and writes a run folder. Calling again resumes it.

    Args:
      data: As for `divine_tf.train`.
      build_network: Makes one member, from an image shape (H, W, C) and a number of classes.
      **settings: Any of the command line's flags, `preset` included.

    Example:
      result = diffdiv_tf.train("photos/", members=8)
      print(result.models["diffusion"]["disagreement"])
    """
    call = begin(DiffDivSettings, data, build_network, settings)
    from diffdiv_tf.experiment import DiffDivExperiment
    from diffdiv_tf.wcst import split_by_cues
    from shortcut_core.runs.experiment import run_experiment
    from shortcut_core.runs.lifecycle import load_inputs

    return run_experiment(DiffDivExperiment(load_inputs(call, verb="train", split=split_by_cues)))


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
      diffdiv_tf.sweep("gamma", [1, 10], "photos/", evaluate_on="validation")
    """
    call = begin(DiffDivSettings, data, build_network, settings)
    from diffdiv_tf.experiment import DiffDivExperiment
    from diffdiv_tf.report import sweep_measures, trade_off_picture
    from shortcut_core.runs.sweep import run_sweep

    return run_sweep(call, over, values, DiffDivExperiment, sweep_measures, trade_off_picture)


def select(model: str | Path, data: Any = None, **settings: Any) -> Result:
    """Saves, as a smaller model, the `keep` members that fit a few labelled examples best.

    Args:
      model: An exported ensemble, RUN/models/NAME.
      data: The examples, in any form that `train` takes, labelled with the model's class names.
      **settings: `keep` is the number of members to keep, and `out` is the folder to save them in
        (default: RUN/models/chosen).

    Example:
      diffdiv_tf.select("run/models/diffusion", "examples/", keep=2)
    """
    if data is None and "dataset" not in settings:
        raise UserError(
            "select needs labelled examples. Give their folder or manifest as --dataset."
        )
    call = begin(SelectSettings, data, None, settings)
    from diffdiv_tf.selection import run_selection

    return run_selection(str(model), call.settings, call.given)
