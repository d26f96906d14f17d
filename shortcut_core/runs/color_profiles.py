"""Applies an image file's ICC profile inside a SavedModel, as Pillow does before training.

It reads the profiles that cameras and phones write, such as Adobe RGB and Display P3: a curve for
each channel, then a matrix to XYZ.
"""

import numpy as np
import tensorflow as tf

_JPEG_MARKER = b"ICC_PROFILE\0\x01\x01"  # It starts a profile that fits in a single segment.
_PNG_COLOR_TYPE_AT, _PNG_RGB_TYPES = 25, (2, 6)
_WEBP_CHUNK_AT = 30
_SEGMENT_BYTES = 1 << 16
_TAGS_AT, _MOST_TAGS = 132, 64
_FIXED_ONE = 65536
# sRGB's red, green and blue in XYZ, under the D50 illuminant that all profiles share.
_SRGB = np.array(
    [[0.43607, 0.22249, 0.01392], [0.38515, 0.71687, 0.09708], [0.14307, 0.06061, 0.71410]]
)
_LEVELS = np.linspace(0, 1, 256, dtype=np.float32)


def _word(name: str) -> int:
    return int.from_bytes(name.encode())


def _at(words: tf.Tensor, offsets: tf.Tensor) -> tf.Tensor:
    """The signed 32-bit numbers at some byte offsets. A damaged offset raises no error."""
    return tf.gather(words, tf.clip_by_value(offsets // 4, 0, _SEGMENT_BYTES // 4 - 1))


def _numbers(words: tf.Tensor, offset: tf.Tensor | int, count: int) -> tf.Tensor:
    return _at(words, offset + 4 * tf.range(count))


def _linear_levels(words: tf.Tensor, offset: tf.Tensor) -> tf.Tensor:
    """The linear intensity of each of a channel's 256 levels, from a `curv` or `para` tag."""
    kind, _, size, *rest = tf.unstack(_numbers(words, offset, 10))
    g, a, b, c, d, e, f = tf.unstack(tf.cast(rest, tf.float32) / _FIXED_ONE)
    form = size // _FIXED_ONE
    e, f = (tf.where(form == 4, term, 0.0) for term in (e, f))
    pieces = tf.where(d <= _LEVELS, tf.maximum(a * _LEVELS + b, 0) ** g + e, c * _LEVELS + f)
    formula = tf.where(form >= 3, pieces, _LEVELS**g)

    def entries(indices: tf.Tensor) -> tf.Tensor:
        """A table holds two unsigned 16-bit entries in each word."""
        pairs = _at(words, offset + 12 + 2 * indices)
        halves = tf.where(indices % 2 == 0, pairs // _FIXED_ONE, pairs)
        return tf.cast(halves % _FIXED_ONE, tf.float32)

    places = _LEVELS * tf.cast(size - 1, tf.float32)
    below, share = tf.cast(places, tf.int32), places % 1
    table = ((1 - share) * entries(below) + share * entries(below + 1)) / (_FIXED_ONE - 1)
    gamma = tf.where(size == 1, entries(tf.constant(0)) / 256, 1.0)
    return tf.where(kind == _word("para"), formula, tf.where(size > 1, table, _LEVELS**gamma))


def _after(content: tf.Tensor, marker: bytes) -> tf.Tensor:
    """What follows the first `marker`. Empty if there is none."""
    return tf.strings.reduce_join(tf.strings.split(content, marker, maxsplit=1)[1:])


def _png_profile(content: tf.Tensor) -> tf.Tensor:
    """The iCCP chunk comes before the pixels. It holds a name, two zeros and the zipped profile."""
    header = tf.strings.split(content, b"IDAT", maxsplit=1)[0]
    before = tf.strings.split(header, b"iCCP", maxsplit=1)[0]
    length = tf.io.decode_raw(tf.strings.substr(before, -4, 4), tf.int32, little_endian=False)[0]
    chunk = tf.strings.substr(_after(header, b"iCCP"), 0, length)
    zipped = _after(chunk, b"\0\0")
    color_type = tf.io.decode_raw(header, tf.uint8, fixed_length=_PNG_COLOR_TYPE_AT + 1)[-1]
    is_rgb = tf.reduce_any(color_type == _PNG_RGB_TYPES)
    is_usable = is_rgb & (zipped != b"") & (tf.strings.length(zipped) < _SEGMENT_BYTES)
    return tf.cond(is_usable, lambda: tf.io.decode_compressed(zipped, "ZLIB"), lambda: b"")


def _profile(content: tf.Tensor) -> tf.Tensor:
    """Bytes that begin with the file's profile. Empty if it has none."""
    is_png = tf.strings.substr(content, 0, 4) == b"\x89PNG"
    start = tf.io.decode_raw(content, tf.uint8, fixed_length=_WEBP_CHUNK_AT + 4)
    has_webp_chunk = tf.reduce_all(start[_WEBP_CHUNK_AT:] == list(b"ICCP"))
    return tf.case(
        [
            (tf.io.is_jpeg(content), lambda: _after(content, _JPEG_MARKER)),
            (is_png, lambda: _png_profile(content)),
            (has_webp_chunk, lambda: tf.strings.substr(content, _WEBP_CHUNK_AT + 8, -1)),
        ],
        default=lambda: tf.constant(b""),
    )


def in_srgb(image: tf.Tensor, content: tf.Tensor) -> tf.Tensor:
    """The uint8 `image` [h, w, 3] that was decoded from the bytes `content`, in sRGB."""
    profile = _profile(content)
    words = tf.io.decode_raw(profile, tf.int32, little_endian=False, fixed_length=_SEGMENT_BYTES)
    words = tf.reshape(words, [_SEGMENT_BYTES // 4])
    names, offsets, _ = tf.unstack(
        tf.reshape(_numbers(words, _TAGS_AT, 3 * _MOST_TAGS), (_MOST_TAGS, 3)), axis=1
    )
    wanted = [_word(channel + tag) for tag in ("XYZ", "TRC") for channel in "rgb"]
    is_listed = tf.range(_MOST_TAGS) < _numbers(words, _TAGS_AT - 4, 1)
    matches = (names == tf.constant(wanted)[:, None]) & is_listed
    found = tf.reduce_max(tf.where(matches, offsets, 0), 1)

    def converted() -> tf.Tensor:
        primaries = tf.stack([_numbers(words, found[channel] + 8, 3) for channel in range(3)])
        matrix = tf.cast(primaries, tf.float32) / _FIXED_ONE @ np.linalg.inv(_SRGB)
        levels = tf.map_fn(
            lambda at: _linear_levels(words, at), found[3:], fn_output_signature=tf.float32
        )
        linear = tf.gather(tf.reshape(levels, [-1]), tf.cast(image, tf.int32) + 256 * tf.range(3))
        light = tf.clip_by_value(tf.tensordot(linear, matrix, 1), 0, 1)
        coded = tf.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
        return tf.saturate_cast(tf.round(255 * coded), tf.uint8)

    kinds = _at(words, found)
    is_curve = (kinds[3:] == _word("curv")) | (kinds[3:] == _word("para"))
    is_intact = tf.reduce_all(is_curve & (kinds[:3] == _word("XYZ ")))
    return tf.cond(is_intact, converted, lambda: image)
