"""Takes unlabelled images in any form that the Python API accepts."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from shortcut_core.base.progress import say
from shortcut_core.data.arrays import as_pixels, image_of, unbatched
from shortcut_core.data.in_memory import images_in_memory
from shortcut_core.data.paths.walking import files_below, may_be_image

GivenImage = str | np.ndarray
"""The path of a file or a folder, or uint8 pixels [H, W, C]."""


def _is_one_image(value: Any) -> bool:
    """An array [H, W, C] is one image. With a longer last axis, it is a batch of grey ones."""
    if isinstance(value, Image.Image):
        return True
    shape = () if hasattr(value, "columns") else tuple(getattr(value, "shape", ()))
    return len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4)


def _converted(item: Any) -> GivenImage:
    return os.fspath(item) if isinstance(item, str | os.PathLike) else as_pixels([item])[0]


def given_images(images: Any, chosen: Mapping[str, Any]) -> list[GivenImage]:
    """Lists the images in order. They may differ in size.

    Args:
      images: A path, an array of one image or of many, a Pillow image, a list of any of those
        that are single, a DataFrame with a column of images, or a tf.data.Dataset.
      chosen: The user's settings, of which `path_column` and `data_dir` apply to a DataFrame.
    """
    if hasattr(images, "element_spec"):
        return [_converted(image_of(one)) for one in unbatched(images).as_numpy_iterator()]
    if _is_one_image(images):
        return [_converted(images)]
    if isinstance(images, list | tuple):
        return list(map(_converted, images))
    return list(images_in_memory(images, chosen))


def named_images(given: Sequence[GivenImage]) -> Iterator[tuple[str, GivenImage]]:
    """Each image with a name to show. A folder stands for all the images below it."""
    for index, image in enumerate(given):
        if not isinstance(image, str):
            yield f"images[{index}]", image
        elif not Path(image).is_dir():
            yield image, image
        elif paths := list(filter(may_be_image, files_below(Path(image)))):
            yield from zip(paths, paths, strict=True)
        else:
            say(f"{image} holds no images.")
