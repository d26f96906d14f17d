"""The Python API of the `shortcut` command, which calls the same functions."""

import os
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from shortcut_core.base.errors import UserError
from shortcut_core.config.presets import resolve
from shortcut_core.runs.launch import begin, data_in_memory
from shortcut_core.runs.prediction import PredictConfig, Prediction, predict_files
from shortcut_core.runs.results import Result
from shortcut_tools.auditing.settings import AuditSettings
from shortcut_tools.benchmarking.settings import BenchmarkSettings
from shortcut_tools.fixing.settings import FixSettings
from shortcut_tools.listing import LISTS
from shortcut_tools.registry import methods_named
from shortcut_tools.settings import InspectSettings, TrainSettings, with_method_configs

if TYPE_CHECKING:
    from shortcut_core.cues.cue import Cue


def train(
    data: Any = None, build_network: Callable[..., Any] | None = None, **settings: Any
) -> Result:
    """Trains methods on equal terms, and writes a run folder. The same call again resumes it.

    Args:
      data: A dataset's name or path, `(images, labels)`, a `tf.data.Dataset` of such pairs, or the
        result of `shortcut_core.from_arrays` or `from_tf_data`.
      build_network: Takes an image shape (H, W, C) and a number of classes, and returns a fresh
        Keras classifier of images in [0, 1]. Default: a backbone for images over 64 px, and a
        small network for others.
      **settings: Any flag of `shortcut train`, such as `methods`, `backbone` and `out`.

    Raises:
      shortcut_core.UserError: For bad data or settings, before any training.

    Example:
      result = shortcut_tools.train("photos/", methods="baseline,jtt")
      print(result.models["jtt"]["accuracy"])
    """
    call = begin(with_method_configs(TrainSettings), data, build_network, settings)
    from shortcut_core.runs.experiment import Experiment, run_experiment
    from shortcut_core.runs.lifecycle import load_inputs

    return run_experiment(
        Experiment(load_inputs(call, verb="train"), methods_named(call.settings.methods))
    )


def audit(data: Any = None, model: Any = None, **settings: Any) -> Result:
    """Checks whether any cue alone tells the class, and whether a model follows it.

    Args:
      data: As for `train`. With a model, give the data that it was trained on.
      model: A path (RUN/models/NAME, .keras, .h5, a SavedModel or .onnx), a Keras model, or a
        function from a NumPy array of images [N, H, W, C] to scores [N, classes].
      **settings: Any flag of `shortcut audit`, such as `cues`, `fail_above` and `out`.

    Raises:
      shortcut_core.UserError: For bad data, settings or a model that cannot be read.

    Example:
      for finding in shortcut_tools.audit("photos/").results["findings"]:
          print(finding["status"], finding["sentence"])
    """
    call = begin(AuditSettings, data, None, settings)
    from shortcut_tools.auditing.run import run_audit

    return run_audit(call, model)


def fix(
    data: Any = None,
    model: Any = None,
    examples: Any = None,
    build_network: Callable[..., Any] | None = None,
    **settings: Any,
) -> Result:
    """Audits the data, repairs a model, and measures the repair. The same call again resumes it.

    It exports `models/baseline` and `models/fixed`, and `models/alternative` if the verdict is
    `undecided` and a repair applies.

    Args:
      data: As for `train`.
      model: As for `audit`. A Keras model is the baseline, and is repaired. Any other is scored as
        `original`, beside two new models. Default: a baseline is trained.
      examples: A few labelled images of the kind that goes wrong, in any form that `data` takes,
        or the path of the marks that the audit's page saves.
      build_network: As for `train`.
      **settings: Any flag of `shortcut fix`, such as `remove`, `allow`, `groups` and `backbone`.

    Raises:
      shortcut_core.UserError: For bad data, settings or models, before any training.

    Example:
      result = shortcut_tools.fix("photos/", allow="color")
      print(result.summary, result.results["verdict"])
    """
    if isinstance(examples, str | os.PathLike):
        settings["examples"] = os.fspath(examples)
        examples = None
    call = begin(with_method_configs(FixSettings), data, build_network, settings)
    from shortcut_tools.fixing.run import run_fix

    return run_fix(call, model, (call.settings.examples or None) if examples is None else examples)


def benchmark(**settings: Any) -> Result:
    """Compares methods on tasks with known shortcuts, over seeds. The same call again resumes it.

    Args:
      **settings: Any flag of `shortcut benchmark`, such as `tasks`, `methods` and `data_dir`.

    Raises:
      shortcut_core.UserError: For an unknown task or method, or missing data, before any training.

    Example:
      result = shortcut_tools.benchmark(tasks="colored_digits", methods="baseline,fix", seeds=1)
      print(result.results["tasks"]["colored_digits"]["methods"]["fix"]["worst_group_accuracy"])
    """
    call = begin(with_method_configs(BenchmarkSettings), None, None, settings)
    from shortcut_tools.benchmarking.run import run_benchmark

    return run_benchmark(call)


def predict(model: Any, paths: Any, **settings: Any) -> list[Prediction]:
    """Labels image files.

    Args:
      model: RUN/models/NAME, a model's file, a Keras model or a function (docs/guides/models.md).
      paths: A file or a folder, or several.
      **settings: Any flag of `shortcut predict`, such as `top`.

    Example:
      for found in shortcut_tools.predict("run/models/baseline", "photos/", top=2):
          print(found.path, found.labels, found.probabilities)
    """
    several: Sequence[Any] = [paths] if isinstance(paths, str | os.PathLike) else paths
    config = resolve(PredictConfig, settings)
    return list(predict_files(model, [os.fspath(path) for path in several], config))


def inspect(data: Any = None, **settings: Any) -> dict[str, Any]:
    """Reads a dataset and trains nothing: its classes, splits, image shape and skipped files.

    Args:
      data: As for `train`.
      **settings: Any flag of `shortcut inspect`.

    Example:
      print(shortcut_tools.inspect("photos/")["splits"])
    """
    from shortcut_core.data.loading import load_dataset

    given, chosen = data_in_memory(data, settings)
    return load_dataset(resolve(InspectSettings, chosen), given).describe()


def list_names(kind: str) -> dict[str, str]:
    """The names that a flag takes, each with a line on what it is and what it needs.

    Args:
      kind: cues, methods, backbones or tasks.

    Example:
      print(shortcut_tools.list_names("backbones"))
    """
    if kind not in LISTS:
        raise UserError(f"There is no list of {kind!r}. Choose from {', '.join(LISTS)}.")
    return dict(LISTS[kind]())


def register_cue(cue: "Cue") -> None:
    """Adds a cue to `list`, `audit`, `fix` and `benchmark`, under its name.

    Args:
      cue: Its name is of lower-case letters, digits and underscores.

    Example:
      register_cue(Cue("tilt", "A tilted horizon", "the tilt", "Level them.", measure_tilt))
      shortcut_tools.audit("photos/", cues="tilt")
    """
    from shortcut_core.cues.registry import CUES  # --help need not wait for SciPy.

    if not re.fullmatch(r"[a-z][a-z0-9_]*", cue.name):
        raise UserError(f"{cue.name!r} cannot name a cue. Use a-z, digits and underscores.")
    CUES[cue.name] = cue
