import io

import numpy as np
import pytest
from PIL import Image, ImageEnhance
from scenes import scenes

from shortcut_core.data.dataset import Split
from shortcut_core.data.splits.copies import find_copies


def recompressed(image):
    image.save(buffer := io.BytesIO(), "JPEG", quality=60)
    return Image.open(buffer)


EDITS = {
    "same": lambda image: image,
    "recompressed": recompressed,
    "halved": lambda image: image.reduce(2),
    "mirrored": lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    "trimmed": lambda image: image.crop((4, 2, 124, 126)),
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.1),
}


def copies_among(pictures):
    images = np.stack([np.asarray(picture.resize((128, 128))) for picture in pictures])
    return find_copies(images, Split.of(images, np.zeros(len(images))).digests)


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_image_is_a_copy_of_its_original_and_of_no_other(edit):
    pictures = [Image.fromarray(image).resize((128, 128)) for image in scenes(120)[:40]]
    copies = copies_among([*pictures, *map(EDITS[edit], pictures[:5])])
    assert len(set(copies[:40])) == 40
    assert copies[40:].tolist() == copies[:5].tolist()


def test_a_shared_border_makes_no_copies():
    images = scenes(120)[:40]
    images[:, :10] = images[:, -10:] = 0
    assert len(set(copies_among(map(Image.fromarray, images)))) == 40
