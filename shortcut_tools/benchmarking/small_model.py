"""The entry `small`: what `fix --deploy` and then `export --int8` give."""

import dataclasses

from shortcut_core.data.splits.carving import sample
from shortcut_core.methods.distillation import student
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.fix.choice import diagnose_and_choose
from shortcut_core.methods.method import Method
from shortcut_core.methods.registry import FIX
from shortcut_core.methods.trial import Trial
from shortcut_core.models.portable.conversion import CALIBRATION_IMAGES, convert
from shortcut_core.models.portable.predictor import PortablePredictor
from shortcut_tools.benchmarking.entries import SMALL


def _fit(trial: Trial) -> Fitted:
    diagnosis, choice = diagnose_and_choose(trial)
    network = student.Student(trial.settings, trial.dataset, trial.devices)
    model = network.learn(trial, choice.model, diagnosis.case if choice.method else None).model
    calibration = sample(trial.dataset.splits["train"], CALIBRATION_IMAGES, "calibration").images
    content = convert(
        model.build(), trial.dataset.classes, format="tflite", int8=True, calibration=calibration
    )
    notes = {"teacher": choice.method, "file_bytes": len(content)}
    return dataclasses.replace(model, predictor=PortablePredictor(content), notes=notes)


SMALL_MODEL = Method(
    SMALL,
    "The network of --deploy, taught by fix, as an int8 TFLite file.",
    _fit,
    version=100 * FIX.version + student.VERSION,
    takes_examples=True,
)
