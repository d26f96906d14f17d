"""Finds segmentation masks that are stored beside their images."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from shortcut_core.data.images.reading import BrokenImage, quiet_decoders, read_original
from shortcut_core.data.paths.walking import may_be_image

_WITH_WORD = re.compile(r"(.+)[_.-]([^\W\d_]+)(_\d+)?")
_MASK_WORDS = ("mask", "seg", "segmentation")
_PAIRS_OPENED = 15
_MASK_COLORS = 8
_SHARES = (0.9, 1)  # The first ignores the blurred edges of a resized or compressed mask.


def named_masks(paths: Sequence[str]) -> set[str]:
    """Returns files with names like scan_mask.png beside scan.png."""
    pairs = _pairs(paths)
    return {mask for (word, *_), found in pairs.items() if word in _MASK_WORDS for mask, _ in found}


def flat_masks(paths: Sequence[str]) -> set[str]:
    """Returns files like scan.png or scan_gt.png beside scan.jpg, if they look like masks.

    For each naming pattern, a few pairs are opened, and they decide for all the pairs.
    """
    masks: set[str] = set()
    for pairs in _pairs(paths).values():
        opened = pairs[:: max(1, len(pairs) // _PAIRS_OPENED)]
        if 2 * sum(_is_mask_of(*pair) for pair in opened) > len(opened):
            masks.update(mask for mask, _ in pairs)
    return masks


def _pairs(paths: Sequence[str]) -> dict[tuple[str, ...], list[tuple[str, str]]]:
    """Pairs files with the images that they are named after, grouped by naming pattern."""
    by_stem = defaultdict(list)
    for path in _may_have_partners(list(filter(may_be_image, paths))):
        stem, suffix = os.path.splitext(path)
        by_stem[stem].append((path, suffix.lower()))
    pairs: dict[tuple[str, ...], list[tuple[str, str]]] = defaultdict(list)
    for stem, files in by_stem.items():
        bases = [(stem, "")]
        if match := _WITH_WORD.fullmatch(stem):
            bases.append((match[1], match[2].casefold()))
        for base, word in bases:
            for image, image_suffix in by_stem.get(base, []):
                for path, suffix in files:
                    if path != image:
                        pairs[word, suffix, image_suffix].append((path, image))
    return pairs


def _may_have_partners(paths: Sequence[str]) -> list[str]:
    """Compares hashes of the stems, since an index of a million names would fill the memory."""

    def hashes(path: str) -> tuple[int, int]:
        stem = os.path.splitext(path)[0]
        match = _WITH_WORD.fullmatch(stem)
        return hash(stem), hash(match[1] if match else "")

    stems, bases = np.fromiter(map(hashes, paths), (np.int64, 2), len(paths)).T
    distinct, counts = np.unique(stems, return_counts=True)
    is_kept = np.isin(stems, distinct[counts > 1]) | np.isin(stems, bases) | np.isin(bases, stems)
    return list(itertools.compress(paths, is_kept))


def _is_mask_of(mask: str, image: str) -> bool:
    """Returns whether `mask` has the size of `image`, and few colours where `image` has many."""
    try:
        with quiet_decoders():
            pixels = read_original(mask), read_original(image)
    except BrokenImage:
        return False
    few, many = map(_colors_covering, pixels)
    is_flatter = (few <= _MASK_COLORS) & (many > np.maximum(2 * few, _MASK_COLORS))
    return pixels[0].shape[:2] == pixels[1].shape[:2] and bool(is_flatter.any())


def _colors_covering(pixels: np.ndarray) -> np.ndarray:
    """Returns how many colours it takes to cover each of `_SHARES` of an image."""
    step = max(1, max(pixels.shape) // 256)
    codes = pixels[::step, ::step] @ 256 ** np.arange(pixels.shape[2])
    counts = np.sort(np.unique(codes, return_counts=True)[1])[::-1]
    return np.searchsorted(counts.cumsum(), np.multiply(_SHARES, codes.size)) + 1
