"""The settings of `shortcut export`."""

from dataclasses import dataclass
from typing import ClassVar

from shortcut_core.config.data import DataConfig
from shortcut_core.config.fields import execution, setting
from shortcut_core.config.model import UserModelConfig
from shortcut_core.config.runtime import ONLY_IN_TRAINING, RuntimeConfig
from shortcut_core.config.settings import BACKBONE_IMAGE_SIZE


@dataclass(frozen=True, kw_only=True)
class ExportSettings(UserModelConfig, RuntimeConfig, DataConfig):
    """Which file is written, and on which images it is scored."""

    unused: ClassVar[frozenset[str]] = ONLY_IN_TRAINING | {"strategy", "encoder_precision"}

    format: str = setting(
        "tflite", "tflite runs in LiteRT, and onnx in onnxruntime.", choices=("tflite", "onnx")
    )
    int8: bool = setting(
        False,
        "Stores the weights in 8 bits, which makes the file three to four times smaller. It still "
        "computes in float32, at the same speed.",
    )
    out: str = execution(
        "", "The file to write. Default: beside the model, as model.tflite or model.int8.onnx."
    )
    dataset: str = setting(
        "",
        "Labelled images to score the file on, in any form that `train` takes. Default: the data "
        "of the run that made the model.",
        changes_results=False,
    )
    evaluate_on: str = setting(
        "test",
        "test scores the file on the test and validation images, and validation on those alone.",
        choices=("test", "validation"),
    )

    @property
    def photo_size(self) -> int:
        """The side that `audit` and `predict` give a model that takes images of any size."""
        return BACKBONE_IMAGE_SIZE
