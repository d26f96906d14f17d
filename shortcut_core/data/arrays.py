"""Reads data that is already in arrays: NumPy, .npz files and tf.data."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from shortcut_core.base.errors import UserError
from shortcut_core.base.rows import Rows
from shortcut_core.config.data import DataConfig
from shortcut_core.data.cache import hold
from shortcut_core.data.dataset import Dataset, Split, class_names, encode
from shortcut_core.data.images.reading import fit, to_pillow
from shortcut_core.data.paths.split_names import SPLIT_NAMES
from shortcut_core.data.spelling import one_spelling

_ORDER_CHECKED = 64  # This many images are read twice, to see whether a tf.data.Dataset reshuffles.
_CONDITION = "condition"  # The name of an attribute that is given without one.
_TF_DATA_FORMS = (
    "A tf.data.Dataset must give (image, label), (image, label, conditions), or dictionaries with "
    "the keys image and label"
)


def as_pixels(images: Any) -> np.ndarray:
    """Converts images to uint8 [N, H, W, C], from whole numbers in 0..255 or floats in [0, 1].

    `images` is one array, or a sequence of arrays or of Pillow images that have the same size.
    """
    if isinstance(images, list | tuple) or str(getattr(images, "dtype", "")) == "object":
        images = [_pillow_pixels(one) if isinstance(one, Image.Image) else one for one in images]
    try:
        images = np.asarray(images)
    except ValueError:
        raise UserError("The images differ in shape. Resize them alike.") from None
    if images.ndim == 3:
        images = images[..., None]
    if images.ndim != 4 or images.shape[-1] not in (1, 3) or images.dtype.kind not in "buif":
        raise UserError(
            f"Images must be numbers of shape [N, H, W] or [N, H, W, 1 or 3], not "
            f"{images.dtype} {list(images.shape)}. Move the channels last, and drop any alpha."
        )
    if images.dtype == np.uint8 or not images.size:
        return images.astype(np.uint8, copy=False)
    low, high = float(images.min()), float(images.max())
    if not 0 <= low <= high <= 255:
        raise UserError(f"Pixels run from {low:g} to {high:g}. Scale them to [0, 1] or 0..255.")
    if images.dtype.kind in "bf" and high <= 1.001:
        images = images * np.float32(255)
    return np.rint(images).astype(np.uint8)


def _pillow_pixels(image: Image.Image) -> np.ndarray:
    """Converting an image of over 8 bits would clip it, so its values are left to be checked."""
    is_grey = image.mode in ("1", "L", "F") or image.mode.startswith("I")
    return np.asarray(image if is_grey else image.convert("RGB"))


def _as_texts(values: Iterable[Any]) -> np.ndarray:
    """Each value as text. A missing value becomes the empty text."""
    import pandas as pd

    texts = (
        v.decode(errors="replace") if isinstance(v, bytes) else "" if pd.isna(v) is True else str(v)
        for v in values
    )
    return np.array(list(texts))


def _as_labels(labels: Any) -> np.ndarray:
    """One whole number or one text for each image, from a vector, a column or one-hot rows."""
    problem = UserError(
        "Labels must be one class for each image, with none missing: whole numbers, text or "
        "one-hot rows."
    )
    try:
        labels = np.asarray(labels)
    except ValueError:
        raise problem from None
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        labels = labels.argmax(1)
    if labels.ndim != 1 or (labels.dtype.kind == "f" and np.any(labels % 1 != 0)):
        raise problem
    if labels.dtype.kind in "buif":
        return labels.astype(np.int64)
    texts = labels if labels.dtype.kind == "U" else _as_texts(labels)
    if labels.dtype.kind == "O" and (texts == "").any():
        raise problem
    return texts


def _as_attributes(given: Any) -> dict[str, np.ndarray]:
    """Named columns, from a mapping, a DataFrame, a Series or one array without a name."""
    if given is None:
        return {}
    if not isinstance(given, Mapping) and not hasattr(given, "columns"):
        given = {getattr(given, "name", None) or _CONDITION: given}
    columns = {}
    for name in given:
        problem = UserError(f"The attribute {name} must have one number or text for each image.")
        try:
            values = np.asarray(given[name])
        except ValueError:
            raise problem from None
        if values.ndim != 1:
            raise problem
        columns[str(name)] = _as_texts(values) if values.dtype.kind == "O" else values
    return columns


def assemble(
    name: str,
    parts: Mapping[str, tuple[Rows, Any, Mapping[str, Any]]],
    classes: Sequence[str] | None = None,
) -> Dataset:
    """Checks each split's (uint8 images, labels, attributes), and makes a dataset of them."""
    if isinstance(classes, Mapping):
        raise UserError("`classes` takes a list, not a dictionary. Give the names in output order.")
    if isinstance(classes, str) or not isinstance(classes, Iterable | None):
        raise UserError(f"`classes` takes a list of names in output order, not {classes!r}.")
    labels = {split: _as_labels(part[1]) for split, part in parts.items()}
    if classes is None and all(part.dtype.kind == "U" for part in labels.values()):
        spelled = one_spelling({split: part.tolist() for split, part in labels.items()})
        labels = {
            split: np.array([spelled[label] for label in part]) for split, part in labels.items()
        }
    found = class_names(str(label) for part in labels.values() for label in np.unique(part))
    names = found if classes is None else tuple(map(str, classes))
    class_names(names)  # Refuses too many classes.
    first = "train" if "train" in parts else next(iter(parts))
    numbered = classes is not None and labels[first].dtype.kind == "i"
    keys = [str(index) for index in range(len(names))] if numbered else names
    if unknown := [label for label in found if label not in keys]:
        raise UserError(f"The label {unknown[0]} is not among the {len(names)} classes given.")
    splits = {}
    for split, (images, _, attributes) in parts.items():
        for what, values in {"labels": labels[split], **attributes}.items():
            if len(values) != images.shape[0]:
                raise UserError(
                    f"The {split} split has {images.shape[0]} images and {len(values)} of {what}. "
                    "Give one for each image."
                )
        if images.shape[0] and images.shape[1:] != parts[first][0].shape[1:]:
            raise UserError(f"The {split} and {first} images differ in shape. Resize them alike.")
        splits[split] = Split.of(images, encode(map(str, labels[split]), keys), attributes)
    return Dataset(name, names, splits)


def from_arrays(
    images: Any,
    labels: Any,
    attributes: Any = None,
    *,
    validation: Sequence[Any] | None = None,
    test: Sequence[Any] | None = None,
    classes: Sequence[str] | None = None,
) -> Dataset:
    """Makes a dataset of arrays. A split that is not given is held out from the training images.

    Args:
      images: [N, H, W] or [N, H, W, 1 or 3], as whole numbers in 0..255 or floats in [0, 1]. A
        list of arrays or of Pillow images of one size also works.
      labels: A whole number or a text for each image, or one-hot rows.
      attributes: What else is known of each image, such as its hospital: a dictionary of columns,
        a DataFrame, or one column, which is then named `condition`. The audit checks whether they
        predict the label, and accuracy is reported for each of their values.
      validation: (images, labels), or (images, labels, attributes).
      test: As `validation`.
      classes: The class names in output order. Whole-number labels are positions in this list.

    Example:
      data = from_arrays(x_train, y_train, {"hospital": hospitals}, test=(x_test, y_test))
      shortcut_tools.audit(data)
    """
    given = {"train": (images, labels, attributes), "validation": validation, "test": test}
    parts = {}
    for split, part in given.items():
        if part is None:
            continue
        if not isinstance(part, list | tuple) or len(part) not in (2, 3):
            raise UserError(f"`{split}` takes (images, labels) or (images, labels, attributes).")
        columns = _as_attributes(part[2] if len(part) == 3 else None)
        parts[split] = (as_pixels(part[0]), part[1], columns)
    return assemble("arrays", parts, classes)


def from_tf_data(
    train: Any,
    *,
    validation: Any = None,
    test: Any = None,
    classes: Sequence[str] | None = None,
    cache_dir: str = "",
) -> Dataset:
    """Makes a dataset of finite `tf.data.Dataset`s, batched or not.

    Each is read once. A large one is written to the disk cache and streamed from there. One that
    reshuffles is put into a fixed order, so that the same call gives the same splits and resumes
    the same run.

    Args:
      train: Gives (image, label), or (image, label, conditions), where `conditions` is one value
        or a dictionary of values. It may instead give dictionaries with the keys `image` and
        `label`, as TFDS does; their other scalars are then the conditions.
      validation: As `train`. If it is not given, it is held out from `train`.
      test: As `validation`.
      classes: The class names in output order. Whole-number labels are positions in this list.
      cache_dir: Where large data is kept, as --cache_dir.

    Example:
      pairs = keras.utils.image_dataset_from_directory("photos/", image_size=(64, 64))
      shortcut_tools.train(from_tf_data(pairs, classes=pairs.class_names))
    """
    parts, shuffled = {}, []
    for split, source in {"train": train, "validation": validation, "test": test}.items():
        if source is None:
            continue
        elements = unbatched(source)
        examples = map(_as_example, elements.as_numpy_iterator())
        images, labels, attributes = collect(examples, DataConfig(cache_dir=cache_dir))
        parts[split] = (images, labels, _as_attributes(attributes))
        again = [image_of(one) for one in elements.take(_ORDER_CHECKED).as_numpy_iterator()]
        if again and not np.array_equal(as_pixels(again), images[: len(again)]):
            shuffled.append(split)
    dataset = assemble("tf.data", parts, classes)
    in_order = {
        name: split.take(np.lexsort((split.labels, split.digests))) if name in shuffled else split
        for name, split in dataset.splits.items()
    }
    return dataclasses.replace(dataset, splits=in_order)


def image_of(element: Any) -> Any:
    """The image in an element of a tf.data.Dataset, or the image's spec in its `element_spec`."""
    if isinstance(element, Mapping):
        return element.get("image")
    return element[0] if isinstance(element, tuple) else element


def unbatched(source: Any) -> Any:
    """A finite tf.data.Dataset whose elements each hold one image."""
    shape = getattr(image_of(getattr(source, "element_spec", None)), "shape", None)
    if shape is None or int(source.cardinality()) == -1:
        raise UserError(f"{_TF_DATA_FORMS}, and must not repeat.")
    if shape.rank is not None and shape.rank < 2:
        raise UserError("The tf.data.Dataset does not give images. Decode them with `map` first.")
    is_batched = shape.rank == 4 or (shape.rank == 3 and shape[-1] not in (1, 3))
    return source.unbatch() if is_batched else source


def _as_example(element: Any) -> tuple[np.ndarray, Any, dict[str, Any]]:
    """The image, the label and the conditions in one element of a tf.data.Dataset."""
    if isinstance(element, Mapping) and "label" in element:
        scalars = {k: v for k, v in element.items() if k != "label" and np.isscalar(v)}
        element = (element["image"], element["label"], scalars)
    if not isinstance(element, tuple) or len(element) not in (2, 3):
        raise UserError(f"{_TF_DATA_FORMS}.")
    image, label = element[:2]
    conditions: Any = element[2] if len(element) == 3 else {}
    if isinstance(conditions, np.floating):
        raise UserError(
            "The third part of the tf.data.Dataset is a float, so it may be Keras's sample weight. "
            "Drop it, or if it is a condition, name it in a dictionary."
        )
    named = conditions if isinstance(conditions, Mapping) else {_CONDITION: conditions}
    decoded = {
        k: v.decode(errors="replace") if isinstance(v, bytes) else v for k, v in named.items()
    }
    return image, label, decoded


def collect(
    examples: Iterable[Sequence[Any]], settings: DataConfig, shape: tuple[int, ...] | None = None
) -> tuple[Rows, list[Any], dict[str, list[Any]]]:
    """Reads (image, label[, attributes]) one at a time, resizing the images to any `shape`."""
    labels: list[Any] = []
    attributes: dict[str, list[Any]] = {}

    def parts() -> Iterator[np.ndarray]:
        images: list[np.ndarray] = []
        first = None
        for image, label, *more in examples:
            if shape is not None:
                image = fit(to_pillow(as_pixels(image[None])[0]), shape)
            if (first := first or image.shape) != image.shape:
                raise UserError(f"Images have shapes {first} and {image.shape}. Resize them alike.")
            if len(images) == 512:
                yield as_pixels(images[:256])
                del images[:256]
            images.append(image)
            labels.append(label)
            for name, value in (more[0] if more else {}).items():
                attributes.setdefault(name, []).append(value)
        if images:
            yield as_pixels(images)

    return hold(parts(), settings), labels, attributes


def read_npz(path: Path, settings: DataConfig) -> Dataset:
    """Reads the arrays `images` and `labels`, or `x` and `y`, or per split, such as `x_train`."""
    found: dict[str, dict[str, np.ndarray]] = {}
    try:
        with np.load(path, allow_pickle=False) as archive:
            for key in archive.files:
                words = key.lower().split("_")
                split = next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), "train")
                name = "_".join(word for word in words if word not in SPLIT_NAMES)
                name = {"x": "images", "y": "labels", "label": "labels"}.get(name, name)
                found.setdefault(split, {})[name] = archive[key]
    except Exception:  # zipfile, zlib and NumPy each raise errors of their own on damaged bytes.
        raise UserError(
            f"{path} is damaged, or holds pickled objects, which are never loaded. "
            "Save plain arrays with numpy.savez."
        ) from None
    classes = found.get("train", {}).pop("classes", None)
    parts = {}
    found.setdefault("train", {})
    for split, arrays in found.items():
        if not {"images", "labels"} <= set(arrays):
            raise UserError(
                f"{path} lacks the {split} images or labels. Name the arrays images and labels, "
                "or x_train, y_train, x_test and y_test."
            )
        images, labels = as_pixels(arrays.pop("images")), arrays.pop("labels")
        attributes = {name: a for name, a in arrays.items() if a.shape == images.shape[:1]}
        parts[split] = (hold([images], settings), labels, attributes)
    return assemble(path.stem, parts, None if classes is None else list(_as_labels(classes)))
