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
        "What a model of yours takes as input; see docs/guides/models.md.",
        choices=INPUT_RANGES,
    )
    classes: tuple[str, ...] = setting((), "A model of yours: its class names, in output order.")


@dataclass(frozen=True, kw_only=True)
class ModelConfig(UserModelConfig):
    """Which classifier is trained."""

    network: str = setting("small_cnn", "The classifier's architecture.", choices=NETWORKS)
    pretrained: str = setting("", "A .keras classifier to start from, in place of --network.")
    backbone: str | None = setting(
        None,
        "A pretrained network under a new head: resnet18, resnet50, dinov2_small, siglip, a "
        "keras-hub preset or folder, a .keras file, or none.",
    )
    finetune: bool = setting(False, "Trains the backbone too. Otherwise it is frozen.")
    feature_scaling: str = setting(
        "each",
        "Divides a backbone's features each by its own deviation, or all by one.",
        choices=("each", "shared"),
    )
    baseline_head: str = setting(
        "trained",
        "How the baseline's head over a frozen backbone is fitted: by the training settings, or as "
        "a cross-validated logistic regression. Giving any training setting chooses the first.",
        choices=("trained", "logistic"),
    )

    @property
    def uses_backbone(self) -> bool:
        """Whether --backbone names one."""
        return self.backbone is not None and self.backbone.lower() != "none"
