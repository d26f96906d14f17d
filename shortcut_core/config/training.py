"""The settings of one model's training."""

from dataclasses import dataclass
from typing import Any

from shortcut_core.config.fields import Config, setting

OPTIMIZERS = ("adam", "rmsprop", "sgd")
VALIDATION_MEASURES = (
    "accuracy",
    "balanced_accuracy",
    "worst_class_accuracy",
    "worst_group_accuracy",
    "loss",
)


@dataclass(frozen=True, kw_only=True)
class TrainConfig(Config):
    """How one model is trained."""

    epochs: int = setting(10, "Passes over the training images.", low=1)
    min_steps: int = setting(
        0, "On a small dataset, adds epochs until training has this many steps.", low=0
    )
    batch_size: int = setting(64, "Images in each step, over all devices together.", low=1)
    optimizer: str = setting("adam", "The optimiser.", choices=OPTIMIZERS)
    momentum: float = setting(0.9, "The momentum of sgd.", low=0, high=1)
    weight_decay: float = setting(
        0.0, "Each step shrinks the weights by this times the learning rate.", low=0
    )
    learning_rate: float = setting(1e-3, "The peak learning rate.", low=1e-12)
    backbone_rate: float = setting(
        1.0,
        "The learning rate of the layers below the head, as a fraction of the head's.",
        low=0,
        high=1,
    )
    schedule: str = setting(
        "constant",
        "The learning rate schedule. cosine warms up, then decays to zero.",
        choices=("constant", "cosine"),
    )
    augment: tuple[str, ...] = setting(
        (),
        "Augmentations of training images, in order. augmix and randaugment need the cv extra.",
        choices=("flip", "shift", "augmix", "randaugment"),
    )
    keep_best: str | None = setting(
        None,
        "Keeps the checkpoint that is best on the validation split by this measure. Ties go to the "
        "lowest loss. Default: the last checkpoint.",
        choices=VALIDATION_MEASURES,
    )

    def stage_key(self) -> dict[str, Any]:
        """The part of a trained stage's cache key that comes from these settings."""
        return {"training": TrainConfig.of(self).changes()}
