"""What `data/images.py` does to an image before training, in operations that a SavedModel holds."""

from collections.abc import Sequence

import tensorflow as tf

from shortcut_core.runs.color_profiles import in_srgb

_GREY_WEIGHTS = (0.299, 0.587, 0.114)  # Pillow's.
_HEADER_BYTES = 1 << 16
# EXIF's entry for the orientation, up to its value, in each byte order.
_ORIENTATION_ENTRIES = (b"\x12\x01\x03\0\x01\0\0\0", b"\x01\x12\0\x03\0\0\0\x01\0")


@tf.autograph.experimental.do_not_convert
def fit_images(images: tf.Tensor, shape: Sequence[int]) -> tf.Tensor:
    """Resizes uint8 images [B, h, w, 1 to 4] to [B, *shape], with white behind any transparency."""
    channels, values = tf.shape(images)[3], tf.cast(images, tf.float32)
    has_alpha = channels % 2 == 0
    colors = tf.gather(values, tf.where(channels < 3, [0, 0, 0], [0, 1, 2]), axis=3)

    def over_white() -> tf.Tensor:
        alpha = values[..., -1:] / 255
        return alpha * colors + 255 * (1 - alpha)

    flat = tf.cond(has_alpha, over_white, lambda: colors)
    if shape[2] == 1:
        flat = tf.round(tf.reduce_sum(flat * _GREY_WEIGHTS, 3, keepdims=True))
    # Pillow resizes across and then down, and rounds after each.
    for size in ((tf.shape(flat)[1], shape[1]), shape[:2]):
        flat = tf.floor(tf.image.resize(flat, size, "bilinear", antialias=True) + 0.5)
    return tf.ensure_shape(tf.saturate_cast(flat, tf.uint8), (None, *shape))


@tf.autograph.experimental.do_not_convert
def read_images(contents: tf.Tensor, shape: Sequence[int]) -> tf.Tensor:
    """Decodes the bytes of JPEG, PNG, GIF, BMP or WebP files [B], upright, to [B, *shape]."""

    def read(content: tf.Tensor) -> tf.Tensor:
        image = tf.cond(
            tf.io.is_jpeg(content),
            lambda: in_srgb(tf.io.decode_jpeg(content, 3, dct_method="INTEGER_ACCURATE"), content),
            lambda: tf.io.decode_image(content, expand_animations=False),
        )
        return fit_images(_upright(image, _orientation(content))[None], shape)[0]

    return tf.map_fn(read, contents, fn_output_signature=tf.TensorSpec(shape, tf.uint8))


def _orientation(content: tf.Tensor) -> tf.Tensor:
    """The first orientation entry in a file's header, from 1 to 8."""
    header = tf.strings.substr(content, 0, _HEADER_BYTES)
    found = []
    for entry in _ORIENTATION_ENTRIES:
        after = tf.strings.split(header, entry, maxsplit=1)[1:]
        found.append(tf.io.decode_raw(after, tf.uint8, fixed_length=1)[:, 0])
    orientation = tf.concat([*found, tf.ones(1, tf.uint8)], 0)[0]
    return tf.where((orientation >= 1) & (orientation <= 8), tf.cast(orientation, tf.int32), 1)


def _upright(image: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    turned = tf.cond(orientation > 4, lambda: tf.transpose(image, (1, 0, 2)), lambda: image)
    flips = tf.constant([[False, False], [False, True], [True, True], [True, False]])
    return tf.reverse(turned, tf.where(flips[(orientation - 1) % 4])[:, 0])
