"""Decodes and resizes images inside a SavedModel, exactly as `data/images` does for training."""

from collections.abc import Sequence
from functools import partial

import tensorflow as tf

from shortcut_core.data.images import deep_grey, transparency
from shortcut_core.data.images.reading import least_jpeg_side
from shortcut_core.models.crops import Crop
from shortcut_core.runs.color_profiles import in_srgb

_GREY_WEIGHTS = (0.299, 0.587, 0.114)  # Pillow's.
# TensorFlow's nearest match to each of Pillow's resampling filters, by Pillow's numbers.
_FILTERS = ("nearest", "lanczos3", "bilinear", "bicubic", "area", "bilinear")
_HEADER_BYTES = 1 << 16
_JPEG_RATIOS = (1, 2, 4, 8)
_PNG_DEPTH_AT = 24
_BMP_COMPRESSION_AT = 30
_UNKNOWN_RANGE = (
    "It is unclear which value is white in this 16-bit PNG. "
    "Convert it to 8 bits, or use `predict` with --white_level."
)
# EXIF's entry for the orientation, up to its value, in each byte order.
_ORIENTATION_ENTRIES = (b"\x12\x01\x03\0\x01\0\0\0", b"\x01\x12\0\x03\0\0\0\x01\0")


@tf.autograph.experimental.do_not_convert
def fit_images(images: tf.Tensor, shape: Sequence[int], crop: Crop | None = None) -> tf.Tensor:
    """Resizes uint8 images [B, h, w, 1 to 4] to [B, *shape], and makes them opaque."""
    return _resized(_opaque(images), shape, crop)


def _opaque(images: tf.Tensor) -> tf.Tensor:
    """uint8 [B, h, w, 3] for uint8 [B, h, w, 1 to 4], as `transparency.flattened` gives it."""
    channels = tf.shape(images)[3]
    colors = tf.gather(images, tf.where(channels < 3, [0, 0, 0], [0, 1, 2]), axis=3)

    def flattened() -> tf.Tensor:
        values, opacity = tf.cast(colors, tf.float32), tf.cast(images[..., -1:], tf.float32)
        backdrop = tf.where(_is_drawn_in_white(values, opacity), 0.0, 255.0)
        return tf.cast(tf.round(backdrop + (values - backdrop) * opacity / 255), tf.uint8)

    return tf.cond(channels % 2 == 0, flattened, lambda: colors)


def _resized(images: tf.Tensor, shape: Sequence[int], crop: Crop | None) -> tf.Tensor:
    flat = tf.cast(images, tf.float32)
    if crop:
        flat = _cropped(flat, shape, crop)
    if shape[2] == 1:
        flat = tf.round(tf.reduce_sum(flat * _GREY_WEIGHTS, 3, keepdims=True))
    flat = _as_pillow_resizes(flat, shape[:2], "bilinear")
    return tf.ensure_shape(tf.saturate_cast(flat, tf.uint8), (None, *shape))


def _as_pillow_resizes(flat: tf.Tensor, size: Sequence[int] | tf.Tensor, method: str) -> tf.Tensor:
    """Resizes the width and then the height, and rounds after each step, as Pillow does."""
    for step in ((tf.shape(flat)[1], size[1]), (size[0], size[1])):
        flat = tf.floor(tf.image.resize(flat, step, method, antialias=True) + 0.5)
        flat = tf.clip_by_value(flat, 0, 255)
    return flat


def _cropped(flat: tf.Tensor, shape: Sequence[int], crop: Crop) -> tf.Tensor:
    """`Crop.apply`, for float32 [B, h, w, 3]."""
    size, own = tf.constant(crop.box(tuple(shape))), tf.shape(flat)[1:3]
    if crop.mode != "squash":
        axis = (tf.argmax if crop.mode == "center" else tf.argmin)(size / own)
        size = tf.maximum(1, size[axis] * own // own[axis])
    margins = (size - shape[:2]) / 2
    start = tf.cast(tf.where(crop.rounds & (margins > 0), tf.round(margins), margins), tf.int32)
    fill = tf.constant(crop.fill, tf.float32)
    resized = _as_pillow_resizes(flat, size, _FILTERS[crop.resample]) - fill
    before, after = tf.maximum(0, -start), tf.maximum(0, start + shape[:2] - size)
    padded = tf.pad(resized, [[0, 0], [before[0], after[0]], [before[1], after[1]], [0, 0]]) + fill
    top, left = tf.unstack(start + before)
    return padded[:, top : top + shape[0], left : left + shape[1]]


@tf.autograph.experimental.do_not_convert
def read_images(
    contents: tf.Tensor,
    shape: Sequence[int],
    trained_range: Sequence[float] | None = None,
    crop: Crop | None = None,
) -> tf.Tensor:
    """Decodes the bytes of JPEG, PNG, GIF, BMP or WebP files [B], upright, to [B, *shape].

    `trained_range` is the black level and the white level of the 16-bit training files, if any.
    """
    least_side = None if crop else least_jpeg_side(shape)

    def read(content: tf.Tensor) -> tf.Tensor:
        decode = partial(tf.io.decode_image, content, expand_animations=False)
        is_deep_png = _has_field(content, b"\x89PNG", _PNG_DEPTH_AT, 16)
        is_plain_bmp = _has_field(content, b"BM", _BMP_COMPRESSION_AT, 0)
        image = tf.case(
            [
                (tf.io.is_jpeg(content), lambda: _read_jpeg(content, least_side)),
                (is_deep_png, lambda: _read_deep_png(content, trained_range)),
                (is_plain_bmp, lambda: decode()[..., :3]),  # A fourth byte there is not opacity.
            ],
            default=decode,
        )
        shown = in_srgb(_opaque(image[None])[0], content)
        return _resized(_upright(shown, _orientation(content))[None], shape, crop)[0]

    return tf.map_fn(read, contents, fn_output_signature=tf.TensorSpec(shape, tf.uint8))


def _is_drawn_in_white(colors: tf.Tensor, opacity: tf.Tensor) -> tf.Tensor:
    """`transparency.is_drawn_in_white` of each image, as [B, 1, 1, 1]."""
    mean = partial(tf.reduce_mean, axis=(1, 2), keepdims=True)
    highest = tf.reduce_max(opacity, (1, 2), keepdims=True)
    solid = tf.cast(opacity > transparency.SOLID * highest, tf.float32)
    edge = solid * tf.nn.max_pool2d(1 - solid, 3, 1, "SAME")
    darkest = tf.reduce_min(colors, 3, keepdims=True)
    white = tf.cast(darkest >= transparency.NEARLY_WHITE, tf.float32)
    shares = [tf.math.divide_no_nan(mean(white * part), mean(part)) for part in (solid, edge)]
    has_ground = mean(solid) <= 1 - transparency.LEAST_GROUND
    return has_ground & (tf.minimum(*shares) >= transparency.WHITE_SHARE)


def _read_jpeg(content: tf.Tensor, least_side: int | None) -> tf.Tensor:
    """Decodes at the scale that Pillow's `draft` chooses."""
    decode = partial(tf.io.decode_jpeg, content, 3, dct_method="INTEGER_ACCURATE")
    if least_side is None:
        return decode()
    room = tf.reduce_min(tf.io.extract_jpeg_shape(content)[:2]) // least_side
    choice = tf.reduce_sum(tf.cast(room >= _JPEG_RATIOS[1:], tf.int32))
    return tf.switch_case(choice, [partial(decode, ratio=ratio) for ratio in _JPEG_RATIOS])


def _has_field(content: tf.Tensor, signature: bytes, offset: int, value: int) -> tf.Tensor:
    """Whether a file begins with `signature`, and has the byte `value` at `offset`."""
    start = tf.io.decode_raw(content, tf.uint8, fixed_length=offset + 1)
    return (tf.strings.substr(content, 0, len(signature)) == signature) & (start[offset] == value)


def _read_deep_png(content: tf.Tensor, trained_range: Sequence[float] | None) -> tf.Tensor:
    """uint8 [h, w, 1 to 4], as `deep_files.in_eight_bits` gives it."""
    values = tf.cast(tf.io.decode_png(content, dtype=tf.uint16), tf.float32)
    color_channels = tf.where(tf.shape(values)[2] < 3, 1, 3)
    colors, opacity = values[..., :color_channels], values[..., color_channels:]
    black, white = _range_for_model(colors, trained_range)
    opaque = tf.where(tf.reduce_max(opacity) <= white, white, float(deep_grey.FULL_WHITE))
    shares = tf.concat([(colors - black) / (white - black), opacity / opaque], 2)
    return tf.saturate_cast(tf.round(255 * shares), tf.uint8)


def _range_for_model(
    colors: tf.Tensor, trained_range: Sequence[float] | None
) -> tuple[float, tf.Tensor]:
    """`deep_grey.range_for_model` of a 16-bit file. Where that gives None, the call fails."""
    high = tf.reduce_max(colors)
    if trained_range is None:
        is_widened = tf.reduce_all(colors % deep_grey.WIDENING == 0)
        is_full = is_widened | (high > deep_grey.SIXTEEN_BITS[0])
        above, twelve_bit_white = deep_grey.TWELVE_BITS
        is_known = is_full | ((above < high) & (high <= twelve_bit_white))
        black, white = 0.0, tf.where(is_full, float(deep_grey.FULL_WHITE), float(twelve_bit_white))
    else:
        black, white = map(float, trained_range)
        far = deep_grey.FAR_PAST_WHITE * (white - black)
        is_above = (high - black > far) & (tf.reduce_mean(colors) > white)
        is_known = ~is_above & (white - high <= far)
    with tf.control_dependencies([tf.debugging.Assert(is_known, [_UNKNOWN_RANGE])]):
        return black, tf.identity(white)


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
