"""The settings that both methods take. Each field is also a command-line flag."""

import dataclasses
import math
import typing
from dataclasses import dataclass
from typing import Any, ClassVar

from shortcut_core.errors import UserError

MAX_IMAGE_SIZE = 512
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


def setting(
    default: Any,
    description: str,
    *,
    choices: tuple[str, ...] = (),
    low: float = -math.inf,
    high: float = math.inf,
    changes_results: bool = True,
) -> Any:
    """A dataclass field with its help text and its allowed values (bounds are inclusive)."""
    metadata = {
        "description": description,
        "choices": choices,
        "low": low,
        "high": high,
        "changes_results": changes_results,
    }
    return dataclasses.field(default=default, metadata=metadata)


def execution(default: Any, description: str, **limits: Any) -> Any:
    """A setting that says where or how a run executes. It may change when a run is resumed."""
    return setting(default, description, changes_results=False, **limits)


@dataclass(frozen=True, kw_only=True)
class Settings:
    command: ClassVar[str] = ""
    keeps_pretrained_head: ClassVar[bool] = True

    dataset: str = setting(
        "mnist",
        "mnist, mnist_5k, cifar10, cifar100, tiny_imagenet, color_dsprites, utkface, celeba, "
        "tfds:NAME, or the path of a folder, a CSV or TSV manifest, or an .npz file.",
        changes_results=False,  # The data's fingerprint stands for it, so data may move.
    )
    data_dir: str = execution("", "Where a named dataset's files, or a manifest's images, lie.")
    preset: str = execution("cpu", "smoke, cpu, paper, best, or the path of a flag file.")
    out: str = execution("", "The run folder. Default: under runs/, named after the settings.")
    seed: int = setting(0, "Seed of weights, data order and noise.", low=0)
    seeds: int = setting(1, "Repeats with this many seeds, for confidence intervals.", low=1)

    image_size: int = setting(
        0, "Side to resize images to. 0 keeps small images as they are.", low=0, high=MAX_IMAGE_SIZE
    )
    path_column: str = setting("path", "The manifest's column of image paths.")
    label_column: str = setting("label", "The manifest's column of labels.")
    split_column: str = setting("split", "The manifest's optional column of splits.")
    groups: tuple[str, ...] = setting(
        (), "Attributes for worst-group accuracy. Default: all with 2 to 20 values."
    )
    split_seed: int = setting(0, "Seed of the splits that are carved from the data.", low=0)
    validation_fraction: float = setting(
        0.1,
        "Share of training images held out if there is no validation split.",
        low=0.01,
        high=0.5,
    )
    test_fraction: float = setting(
        0.2, "Share of images held out if there is no test split.", low=0.01, high=0.5
    )
    max_train_images: int = setting(0, "Trains on a sample of this size. 0 takes all.", low=0)
    max_test_images: int = setting(
        0, "Validates and tests on samples of this size. 0 takes all.", low=0
    )
    evaluate_on: str = setting(
        "test", "The split to report on. Tune on validation.", choices=("test", "validation")
    )

    network: str = setting("small_cnn", "The classifier's architecture.", choices=NETWORKS)
    pretrained: str = setting("", "A .keras classifier to start from, in place of --network.")
    input_range: str = setting(
        "auto", "What a model of yours takes as input; see docs/audit.md.", choices=INPUT_RANGES
    )
    epochs: int = setting(10, "Passes over the training images.", low=1)
    min_steps: int = setting(0, "Adds epochs on small data, to reach this many steps.", low=0)
    batch_size: int = setting(64, "Images a step, over all devices together.", low=1)
    optimizer: str = setting("adam", "The optimiser.", choices=("adam", "rmsprop"))
    learning_rate: float = setting(1e-3, "The peak learning rate.", low=1e-12)
    schedule: str = setting(
        "constant", "cosine warms up, then decays to zero.", choices=("constant", "cosine")
    )
    augment: tuple[str, ...] = setting(
        (),
        "Augmentations of training images, in order. augmix and randaugment need the cv extra.",
        choices=("flip", "shift", "augmix", "randaugment"),
    )

    strategy: str = execution(
        "auto", "How to spread the work.", choices=("auto", "single", "mirrored", "multi_worker")
    )
    devices: str = execution("", "GPU numbers such as 0,1, or cpu:N for N logical CPUs.")
    memory_growth: bool = execution(True, "Takes GPU memory as it is needed.")
    xla: str = execution(
        "auto", "XLA compilation. auto: on one GPU.", choices=("auto", "on", "off")
    )
    mixed_precision: str = execution(
        "auto", "Trains in bfloat16. auto: on GPUs that have it.", choices=("auto", "on", "off")
    )
    onednn: bool = execution(True, "Uses oneDNN's CPU kernels. See docs/performance.md.")
    check_memory: bool = execution(True, "Refuses a run that is estimated not to fit.")
    checkpoint_seconds: float = execution(60.0, "Time between checkpoints.", low=0)
    stage_dir: str = execution("", "A folder of finished stages that several runs share.")
    cache_dir: str = execution("", "For decoded images. Default: ~/.cache/divine-diffdiv.")
    stream_above_mb: int = execution(200, "Decoded images past this size stream from disk.", low=0)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if typing.get_origin(field.type) is tuple:
                kind = typing.get_args(field.type)[0]
                items = value.split(",") if isinstance(value, str) else value
                value = tuple(_checked(field, kind, item) for item in items if item != "")
            else:
                value = _checked(field, field.type, value)
            object.__setattr__(self, field.name, value)

    def identity(self) -> dict[str, Any]:
        """The settings that decide a run's results, as JSON holds them."""
        names = [f.name for f in dataclasses.fields(self) if f.metadata["changes_results"]]
        values = {name: getattr(self, name) for name in names}
        return {name: list(v) if isinstance(v, tuple) else v for name, v in values.items()}

    @property
    def all_seeds(self) -> range:
        return range(self.seed, self.seed + self.seeds)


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
