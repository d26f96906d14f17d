"""The settings of the classifier."""

from dataclasses import dataclass

from shortcut_core.config.fields import Config, setting

NETWORKS = (
    "mnist_cnn",
    "mnist_glorot_cnn",
    "small_cnn",
    "tiny_cnn",
    "pooled_cnn",
    "peak_cnn",
    "resnet18",
    "resnet50",
    "xception",
    "densenet121",
)
INPUT_RANGES = ("auto", "unit", "byte", "signed", "standardized", "imagenet", "caffe", "config")


@dataclass(frozen=True, kw_only=True)
class UserModelConfig(Config):
    """How to read a model that the user brings."""

    input_range: str = setting(
        "auto",
        "The pixel scaling that your own model expects; see docs/guides/models.md.",
        choices=INPUT_RANGES,
    )
    classes: tuple[str, ...] = setting(
        (), "The class names of your own model, in the order of its outputs."
    )


@dataclass(frozen=True, kw_only=True)
class ModelConfig(UserModelConfig):
    """Which classifier is trained."""

    network: str = setting("small_cnn", "The classifier's architecture.", choices=NETWORKS)
    pretrained: str = setting("", "A .keras classifier to start from, in place of --network.")
    backbone: str | None = setting(
        None,
        "The pretrained network that a new head is trained on: a name from `shortcut list "
        "backbones`, a keras-hub preset or folder, a .keras file, or none.",
    )
    finetune: bool = setting(False, "Trains the backbone too. Otherwise it is frozen.")
    feature_scaling: str = setting(
        "each",
        "Divides each of a backbone's features by its own standard deviation, or all of them by a "
        "shared one.",
        choices=("each", "shared"),
    )
    baseline_head: str = setting(
        "trained",
        "How the baseline's head is fitted over a frozen backbone: by gradient descent with the "
        "training settings, or as a cross-validated logistic regression. Giving any training "
        "setting, such as --epochs, overrides a preset's choice of logistic.",
        choices=("trained", "logistic"),
    )

    @property
    def uses_backbone(self) -> bool:
        """Whether --backbone names a pretrained network."""
        return self.backbone is not None and self.backbone.lower() != "none"
