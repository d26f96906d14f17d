"""The Python API. Each verb of the `shortcut` command calls the function of the same name."""

import dataclasses
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from shortcut_core.base.errors import UserError
from shortcut_core.config.presets import resolve
from shortcut_core.data.in_memory import (
    data_in_memory,
    images_in_memory,
    is_frame,
    with_named_classes,
)
from shortcut_core.runs.launch import Call, begin
from shortcut_core.runs.prediction import PredictConfig, Prediction, predict_files
from shortcut_core.runs.results import Result
from shortcut_tools.auditing.result import AuditResult
from shortcut_tools.auditing.settings import AuditSettings
from shortcut_tools.benchmarking.settings import BenchmarkSettings
from shortcut_tools.fixing.result import FixResult
from shortcut_tools.fixing.settings import FixSettings
from shortcut_tools.listing import LISTS
from shortcut_tools.registry import methods_named
from shortcut_tools.settings import InspectSettings, TrainSettings, with_method_configs

if TYPE_CHECKING:
    import keras

    from shortcut_core.cues.cue import Cue

Names: TypeAlias = str | Sequence[str]  # A list, or its items separated by commas.
ClassNames: TypeAlias = Names | Mapping[Any, str]
Network: TypeAlias = "str | os.PathLike[str] | keras.Model"
Out: TypeAlias = str | os.PathLike[str] | Literal[False]


def _given(**options: Any) -> dict[str, Any]:
    """The options that the caller set. The others are left to the preset and the defaults."""
    return {name: value for name, value in options.items() if value is not None}


def _model_source(model: Any) -> Any:
    """The result of `fix` stands for the model that its verdict says to use."""
    if isinstance(model, FixResult):
        return os.fspath(model)
    if isinstance(model, Result):
        raise UserError("Say which of the result's models to use: result.model_folder(NAME).")
    return model


def train(
    data: Any = None,
    build_network: Callable[..., Any] | None = None,
    *,
    methods: Names | None = None,
    backbone: "Network | None" = None,
    epochs: int | None = None,
    image_size: int | None = None,
    seed: int | None = None,
    out: Out | None = None,
    **settings: Any,
) -> Result:
    """Trains several methods on the same splits and settings, and compares them.

    Args:
      data: A dataset's name or path; `(images, labels)` or `(images, labels, conditions)`; a pandas
        DataFrame; a `tf.data.Dataset`; or the result of `from_arrays` or `from_tf_data`.
      build_network: Takes an image shape (H, W, C) and a number of classes, and returns a new Keras
        classifier of images in [0, 1]. Default: a backbone for images over 64 px, and a small CNN
        for others.
      methods: Names from `list_names("methods")`. Default: baseline.
      backbone: The pretrained network under a new head: a name from `list_names("backbones")`, a
        file, or a Keras model.
      epochs: Passes over the training images.
      image_size: The side in pixels that images are resized to.
      seed: The seed of the initial weights and of the order of the data.
      out: The run folder, which the same call resumes. Default: a folder under runs/. With False,
        the run's files are temporary, and are deleted with the result.
      **settings: Any other flag of `shortcut train`.

    Raises:
      shortcut_core.UserError: For bad data or settings, before any training.

    Example:
      result = shortcut_tools.train("photos/", methods="baseline,jtt")
      print(result.models["jtt"]["accuracy"])
    """
    settings |= _given(
        methods=methods, backbone=backbone, epochs=epochs, image_size=image_size, seed=seed, out=out
    )
    call = begin(with_method_configs(TrainSettings), data, build_network, settings)
    from shortcut_core.runs.experiment import Experiment, run_experiment
    from shortcut_core.runs.lifecycle import load_inputs

    return run_experiment(
        Experiment(load_inputs(call, verb="train"), methods_named(call.settings.methods))
    )


def audit(
    data: Any = None,
    model: Any = None,
    *,
    class_names: ClassNames | None = None,
    cues: Names | None = None,
    words: Names | None = None,
    backbone: "Network | None" = None,
    image_size: int | None = None,
    seed: int | None = None,
    out: Out | None = None,
    **settings: Any,
) -> AuditResult:
    """Checks whether any cue predicts the label on its own, and whether a model relies on it.

    Args:
      data: As for `train`. With a model, give the data that the model was trained on.
      model: A Keras model; a function from a NumPy array of images [N, H, W, C] to scores
        [N, classes]; the result of `fix`; or a path (RUN/models/NAME, .keras, .h5, a SavedModel
        or .onnx).
      class_names: What the classes are, in plain words and in the order of the labels. Arrays
        whose labels are 0, 1, ... also take these as the names of their classes.
      cues: The cues to check, from `list_names("cues")`. Default: all.
      words: Phrases of your own to look for, such as "with a ruler".
      backbone: The pretrained network whose features describe backgrounds and patches, as for
        `train`. Default: resnet18 for images over 64 px.
      image_size: The side in pixels that images are resized to.
      seed: The seed of the audit's sample, folds and edits.
      out: As for `train`.
      **settings: Any other flag of `shortcut audit`.

    Raises:
      shortcut_core.UserError: For bad data or settings, or a model that cannot be read.

    Example:
      audit = shortcut_tools.audit((images, labels), class_names=["good", "cracked"], out=False)
      print(audit.findings[0].sentence)
      model.fit(images, labels, sample_weight=audit.images["weight"])
    """
    settings |= _given(class_names=class_names, cues=cues, words=words, backbone=backbone)
    settings |= _given(image_size=image_size, seed=seed, out=out)
    source = _model_source(model)
    call = begin(AuditSettings, data, None, settings)
    from shortcut_tools.auditing.run import run_audit

    return dataclasses.replace(run_audit(call, source), inputs=_audited(call, model))


def _audited(call: Call[AuditSettings], model: Any) -> tuple[Any, Any, dict[str, Any]]:
    """The data, the model and the settings that `fix` takes over from an audit."""
    # An audit's `allow` only spares a cue from `fail_above`, and its own flag file suits no `fix`.
    shared = set(FixSettings.flag_names()) - {"allow", "out"}
    if os.path.isfile(call.settings.preset):
        shared.remove("preset")
    return call.given, model, {name: value for name, value in call.chosen.items() if name in shared}


def fix(
    data: Any = None,
    model: Any = None,
    examples: Any = None,
    build_network: Callable[..., Any] | None = None,
    *,
    unlabeled: Any = None,
    class_names: ClassNames | None = None,
    groups: Names | None = None,
    remove: Names | None = None,
    allow: Names | None = None,
    backbone: "Network | None" = None,
    deploy: "Network | None" = None,
    recall: str | Mapping[Any, float] | None = None,
    image_size: int | None = None,
    seed: int | None = None,
    out: Out | None = None,
    **settings: Any,
) -> FixResult:
    """Finds the shortcut, trains a model that does not rely on it, and measures the difference.

    The run has the models `baseline` and `fixed`. It also has `small` with `deploy`, and
    `alternative` if the verdict is `undecided` and a repair applies.

    Args:
      data: As for `train`, or the result of `audit`, whose data, model and settings are then used.
      model: As for `audit`. A Keras model is the baseline, and is itself repaired. A model in any
        other form is scored as `original`, beside two new models. Default: a baseline is trained.
      examples: A few labelled images of the kind that the model gets wrong, in any form that
        `train` takes, or the path of the marks that the audit's page saves.
      build_network: As for `train`.
      unlabeled: Images without labels from where the model will be used: a folder, an array, a
        list, a DataFrame or a `tf.data.Dataset`.
      class_names: As for `audit`.
      groups: Columns that hold each image's condition, such as its hospital. Naming one says that
        it is not part of the class.
      remove: Cues or phrases that are not part of the class. Default: those that the data shows to
        be shortcuts.
      allow: Cues or phrases that the model may use.
      backbone: As for `train`. Default: siglip for images over 64 px.
      deploy: A small network that the repaired model teaches: mobilenet, resnet18, or a Keras
        model or its file.
      recall: The recall that one class must keep under every condition, as {"defective": 0.95}.
      image_size: The side in pixels that images are resized to.
      seed: The seed of the folds, the initial weights and the order of the data.
      out: As for `train`.
      **settings: Any other flag of `shortcut fix`.

    Raises:
      shortcut_core.UserError: For bad data, settings or models, before any training.

    Example:
      repair = shortcut_tools.fix(audit, deploy="mobilenet", recall={"cracked": 0.95})
      print(repair.verdict.text, repair.groups)
    """
    if isinstance(recall, Mapping):
        recall = ",".join(f"{name}={share}" for name, share in recall.items())
    settings |= _given(class_names=class_names, groups=groups, remove=remove, allow=allow)
    settings |= _given(backbone=backbone, deploy=deploy, recall=recall)
    settings |= _given(image_size=image_size, seed=seed, out=out)
    if isinstance(data, AuditResult):
        data, audited_model, audit_settings = data.inputs
        model, settings = audited_model if model is None else model, audit_settings | settings
    if isinstance(examples, str | os.PathLike):
        settings["examples"], examples = os.fspath(examples), None
    if isinstance(unlabeled, str | os.PathLike):
        settings["unlabeled"], unlabeled = os.fspath(unlabeled), None
    source = _model_source(model)
    call = begin(with_method_configs(FixSettings), data, build_network, settings)
    from shortcut_tools.fixing.run import run_fix

    unlabeled = None if unlabeled is None else images_in_memory(unlabeled, settings)
    result = run_fix(call, source, _examples(examples, call), unlabeled)
    return FixResult(result.folder, result.results, result.summary, result.exit_status, call=call)


def _examples(examples: Any, call: Call[Any]) -> Any:
    """The examples as a Dataset or a path. They share the data's column names and class names."""
    if examples is None:
        return call.settings.examples or None
    shared = {name: call.chosen[name] for name in ("cache_dir", "data_dir") if name in call.chosen}
    for name in ("path_column", "label_column"):
        if is_frame(examples) and getattr(call.settings, name) in examples.columns:
            shared[name] = getattr(call.settings, name)
    try:
        given, chosen = data_in_memory(examples, shared)
    except UserError as error:
        raise UserError(f"--examples cannot be used: {error}") from None
    if given is None:
        return chosen["dataset"]
    return with_named_classes(given, call.given.classes) if call.given else given


def benchmark(**settings: Any) -> Result:
    """Compares methods over several seeds, on tasks whose shortcuts are known.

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


def predict(
    model: Any,
    paths: Any,
    *,
    top: int | None = None,
    mark_unfamiliar: bool | None = None,
    **settings: Any,
) -> list[Prediction]:
    """Gives each image its class and that class's probability, in the order of the images.

    Args:
      model: As for `audit`. A threshold that `recall` set for the model is applied.
      paths: The images: a file, a folder, an array of one image or of many, a list of paths, arrays
        or Pillow images, a DataFrame, or a `tf.data.Dataset`. Their sizes may differ.
      top: How many of the likeliest classes to give for each image. Default: 1.
      mark_unfamiliar: Also says whether each image is unlike any in training.
      **settings: Any other flag of `shortcut predict`.

    Example:
      for found in shortcut_tools.predict("run/models/baseline", "photos/", top=2):
          print(found.path, found.labels, found.probabilities)
    """
    if is_frame(paths):
        paths = images_in_memory(paths, settings)
        settings = {k: v for k, v in settings.items() if k not in ("path_column", "data_dir")}
    config = resolve(PredictConfig, settings | _given(top=top, mark_unfamiliar=mark_unfamiliar))
    return list(predict_files(_model_source(model), paths, config))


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
    """The names of all cues, methods, backbones or tasks, each with what it is and what it needs.

    Args:
      kind: cues, methods, backbones or tasks.

    Example:
      print(shortcut_tools.list_names("backbones"))
    """
    if kind not in list(LISTS):
        raise UserError(f"There is no list of {kind!r}. Choose from {', '.join(LISTS)}.")
    return dict(LISTS[kind]())


def register_cue(cue: "Cue") -> None:
    """Makes a cue of your own available to `list`, `audit`, `fix` and `benchmark`.

    Args:
      cue: Its name may have lower-case letters, digits and underscores.

    Example:
      register_cue(Cue("tilt", "A tilted horizon", "the tilt", "Level them.", measure_tilt))
      shortcut_tools.audit("photos/", cues="tilt")
    """
    from shortcut_core.cues.registry import CUES  # Imported late, as it loads SciPy.

    if not re.fullmatch(r"[a-z][a-z0-9_]*", cue.name):
        raise UserError(f"{cue.name!r} cannot name a cue. Use a-z, digits and underscores.")
    CUES[cue.name] = cue
