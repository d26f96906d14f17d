"""Small frozen configurations. Each field is also a command-line flag, and checks its own value."""

import dataclasses
import math
import types
import typing
from dataclasses import dataclass
from typing import Any, Self

from shortcut_core.errors import UserError

NETWORKS = (
    "mnist_cnn",
    "small_cnn",
    "tiny_cnn",
    "pooled_cnn",
    "peak_cnn",
    "resnet18",
    "resnet50",
    "xception",
    "densenet121",
)
INPUT_RANGES = ("auto", "unit", "byte", "signed", "standardized", "imagenet", "caffe")
OPTIMIZERS = ("adam", "rmsprop", "sgd")
VALIDATION_MEASURES = (
    "accuracy",
    "balanced_accuracy",
    "worst_class_accuracy",
    "worst_group_accuracy",
    "loss",
)
SWITCH = ("auto", "on", "off")


def setting(
    default: Any,
    description: str,
    *,
    choices: tuple[str, ...] = (),
    low: float = -math.inf,
    high: float = math.inf,
    unset: Any = None,
    changes_results: bool = True,
) -> Any:
    """A dataclass field with its help text and its allowed values.

    Args:
      default: The value when neither a preset nor the user gives one.
      description: The flag's help.
      choices: The allowed values of a text.
      low: The least allowed number.
      high: The greatest allowed number.
      unset: How None is written in flags and in config.json, such as 0.
      changes_results: Whether the value is part of a run's identity.
    """
    metadata = {
        "description": description,
        "choices": choices,
        "low": low,
        "high": high,
        "unset": unset,
        "changes_results": changes_results,
    }
    return dataclasses.field(default=default, metadata=metadata)


def execution(default: Any, description: str, **limits: Any) -> Any:
    """A setting that says where or how a run executes. It may change when a run is resumed."""
    return setting(default, description, changes_results=False, **limits)


@dataclass(frozen=True, kw_only=True)
class Config:
    """The base of every configuration. It takes values as text too, as flags give them."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, _parsed(field, getattr(self, field.name)))

    @classmethod
    def of(cls, settings: "Config") -> Self:
        """This configuration's share of a larger one. A field that it lacks keeps its default."""
        names = [field.name for field in dataclasses.fields(cls) if hasattr(settings, field.name)]
        return cls(**{name: getattr(settings, name) for name in names})

    def as_json(self) -> dict[str, Any]:
        """Every setting, as config.json holds it."""
        values = {}
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is None:
                value = field.metadata["unset"]
            values[field.name] = list(value) if isinstance(value, tuple) else value
        return values

    def identity(self) -> dict[str, Any]:
        """The settings that decide a run's results, as JSON holds them."""
        values = self.as_json()
        fields = dataclasses.fields(self)
        return {f.name: values[f.name] for f in fields if f.metadata["changes_results"]}

    def changes(self) -> dict[str, Any]:
        """The identity less its defaults. A new setting alters no name that is made from this."""
        defaults = type(self)().identity()
        return {name: value for name, value in self.identity().items() if value != defaults[name]}


def _parsed(field: dataclasses.Field[Any], value: Any) -> Any:
    kind: Any = field.type
    if typing.get_origin(kind) is tuple:
        items = value.split(",") if isinstance(value, str) else value
        return tuple(_checked(field, typing.get_args(kind)[0], i) for i in items if i != "")
    if not isinstance(kind, types.UnionType):
        return _checked(field, kind, value)
    if value is None or value == "":
        return None
    value = _checked(field, typing.get_args(kind)[0], value)
    return None if value == field.metadata["unset"] else value


def _checked(field: dataclasses.Field[Any], kind: Any, value: Any) -> Any:
    """Converts one value to the field's type, and holds it to the field's limits."""
    choices, low, high = (field.metadata[key] for key in ("choices", "low", "high"))
    try:
        converted = kind(value)
        if kind is bool and isinstance(value, str):
            converted = {"true": True, "false": False}[value.lower()]
        if kind is int and converted != float(value):
            raise ValueError(value)
    except (KeyError, OverflowError, TypeError, ValueError):
        wanted = {int: "a whole number", float: "a number", bool: "true or false"}[kind]
        raise UserError(f"--{field.name} takes {wanted}, not {value!r}.") from None
    if choices:
        converted = converted.strip().lower()
        if converted not in choices:
            raise UserError(f"--{field.name} has no {value!r}. Choose from {', '.join(choices)}.")
    if kind in (int, float) and not (low <= converted <= high and math.isfinite(converted)):
        allowed = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise UserError(f"--{field.name} must be {allowed}, not {value}.")
    return converted


@dataclass(frozen=True, kw_only=True)
class UserModelConfig(Config):
    """How to read a model that the user brings."""

    input_range: str = setting(
        "auto", "What a model of yours takes as input; see docs/models.md.", choices=INPUT_RANGES
    )
    classes: tuple[str, ...] = setting((), "A model of yours: its class names, in output order.")


@dataclass(frozen=True, kw_only=True)
class ModelConfig(UserModelConfig):
    """Which classifier is trained."""

    network: str = setting("small_cnn", "The classifier's architecture.", choices=NETWORKS)
    pretrained: str = setting("", "A .keras classifier to start from, in place of --network.")
    backbone: str | None = setting(
        None,
        "A pretrained network under a new head: resnet18, resnet50, dinov2_small, a keras-hub "
        "preset or folder, a .keras file, or none.",
    )
    finetune: bool = setting(False, "Trains the backbone too. Otherwise it is frozen.")
    feature_scaling: str = setting(
        "each",
        "Divides a backbone's features each by its own deviation, or all by one.",
        choices=("each", "shared"),
    )

    @property
    def uses_backbone(self) -> bool:
        """Whether --backbone names one."""
        return self.backbone is not None and self.backbone.lower() != "none"


@dataclass(frozen=True, kw_only=True)
class TrainConfig(Config):
    """How one model is trained."""

    epochs: int = setting(10, "Passes over the training images.", low=1)
    min_steps: int = setting(0, "Adds epochs on small data, to reach this many steps.", low=0)
    batch_size: int = setting(64, "Images a step, over all devices together.", low=1)
    optimizer: str = setting("adam", "The optimiser.", choices=OPTIMIZERS)
    momentum: float = setting(0.9, "The momentum of sgd.", low=0, high=1)
    weight_decay: float = setting(
        0.0, "Each step shrinks the weights by this times the learning rate.", low=0
    )
    learning_rate: float = setting(1e-3, "The peak learning rate.", low=1e-12)
    backbone_rate: float = setting(
        1.0, "The learning rate of all but the head, as a share of the head's.", low=0, high=1
    )
    schedule: str = setting(
        "constant", "cosine warms up, then decays to zero.", choices=("constant", "cosine")
    )
    augment: tuple[str, ...] = setting(
        (),
        "Augmentations of training images, in order. augmix and randaugment need the cv extra.",
        choices=("flip", "shift", "augmix", "randaugment"),
    )
    keep_best: str | None = setting(
        None,
        "Keeps the checkpoint that is best on validation by this measure. Default: the last.",
        choices=VALIDATION_MEASURES,
    )

    def stage_key(self) -> dict[str, Any]:
        """What a trained stage is named after.

        The settings of format version 1 always count, and later ones only once they are changed.
        """
        own = TrainConfig.of(self)
        return {name: own.identity()[name] for name in _VERSION_1_TRAINING} | own.changes()


_VERSION_1_TRAINING = (
    "epochs",
    "min_steps",
    "batch_size",
    "optimizer",
    "learning_rate",
    "schedule",
    "augment",
)


@dataclass(frozen=True, kw_only=True)
class RuntimeConfig(Config):
    """Where and how the work is done."""

    strategy: str = execution(
        "auto", "How to spread the work.", choices=("auto", "single", "mirrored", "multi_worker")
    )
    devices: str = execution("", "GPU numbers such as 0,1, or cpu:N for N logical CPUs.")
    memory_growth: bool = execution(True, "Takes GPU memory as it is needed.")
    xla: str = execution("auto", "XLA compilation. auto: on one GPU.", choices=SWITCH)
    mixed_precision: str = execution(
        "auto", "Trains in bfloat16. auto: on GPUs that have it.", choices=SWITCH
    )
    deterministic: bool = execution(False, "Uses only deterministic kernels, which are slower.")
    onednn: bool = execution(True, "Uses oneDNN's CPU kernels. See docs/performance.md.")
    check_memory: bool = execution(True, "Refuses a run that is estimated not to fit.")
    checkpoint_seconds: float = execution(60.0, "Time between checkpoints.", low=0)
    stage_dir: str = execution("", "A folder of finished stages that several runs share.")
