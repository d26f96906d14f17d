"""The settings of the data: where it is, how it is read and how it is split."""

from dataclasses import dataclass

from shortcut_core.config.fields import execution, setting
from shortcut_core.config.pixels import PixelConfig

MAX_IMAGE_SIZE = 512
_PLAIN_PHOTO_SIZE = 64


@dataclass(frozen=True, kw_only=True)
class DataConfig(PixelConfig):
    """Which images are used, at what size, and in which splits."""

    dataset: str = setting(
        "mnist",
        "The path of a folder, a .zip or .tar, an .npz file, or a table (CSV, TSV, JSON Lines, "
        "Parquet, .xlsx, a .txt list, or a COCO, CVAT, FiftyOne or Label Studio export). Or a "
        "name: mnist, mnist_5k, colored_digits, drawn_plates, cifar10, cifar100, tiny_imagenet, "
        "color_dsprites, utkface, celeba or tfds:NAME.",
        changes_results=False,  # A run identifies its data by content, so the files may move.
    )
    data_dir: str = execution(
        "", "The folder that holds a named dataset's files, or the images that a table lists."
    )
    image_size: int | None = setting(
        None,
        "The side in pixels that images are resized to. 0 leaves small images at their own size.",
        low=0,
        high=MAX_IMAGE_SIZE,
        unset=0,
    )
    path_column: str = setting("path", "The column of a table that holds the images' paths.")
    label_column: str = setting("label", "The column of a table that holds the labels.")
    split_column: str = setting(
        "split", "The optional column of a table that says train, validation or test."
    )
    class_level: int | None = setting(
        None,
        "Which level of nested folders holds the classes: 1 for cat/2024/, 2 for leeds/cat/. "
        "0 detects the level, and stops if it is ambiguous.",
        low=0,
        unset=0,
        changes_results=False,  # As for --dataset.
    )
    split_by: str | None = setting(
        None,
        "Which images must stay in the same split. Default: copies of a picture, and all images of "
        "one subject or video clip. Give a column, such as camera, to say what the subjects are; "
        "copies, to keep only copies together; or none, to keep only identical images together "
        "and leave the data's own splits unchanged.",
        unset="",
    )
    groups: tuple[str, ...] = setting(
        (),
        "The columns, such as hospital, that define the groups for worst-group accuracy. "
        "Default: every column with 2 to 20 values.",
    )
    split_seed: int = setting(
        0, "The seed that chooses the held-out images, if the data has no such splits.", low=0
    )
    validation_fraction: float = setting(
        0.1,
        "The share of training images that is held out if the data has no validation split.",
        low=0.01,
        high=0.5,
    )
    test_fraction: float = setting(
        0.2,
        "The share of images that is held out if the data has no test split.",
        low=0.01,
        high=0.5,
    )
    max_train_images: int | None = setting(
        None, "Trains on a sample of this many images. 0 uses all.", low=0, unset=0
    )
    max_test_images: int | None = setting(
        None, "Validates and tests on samples of this many images. 0 uses all.", low=0, unset=0
    )
    evaluate_on: str = setting(
        "test",
        "The split whose figures are reported. Use validation while you choose settings.",
        choices=("test", "validation"),
    )

    cache_dir: str = execution(
        "", "Where decoded images and features are cached. Default: ~/.cache/divine-diffdiv."
    )
    stream_above_mb: int = execution(
        200, "Decoded images are streamed from disk if they total more than this many MB.", low=0
    )
    max_unpacked_gb: float = execution(
        20.0, "Refuses an archive or a Parquet file that unpacks to more than this many GB.", low=0
    )

    @property
    def photo_size(self) -> int:
        """The side that large images, or images of mixed sizes, get without --image_size."""
        return _PLAIN_PHOTO_SIZE
