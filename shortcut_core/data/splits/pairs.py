"""Decides whether two images are copies, given how alike unrelated images are in the data.

Unrelated photographs share no fine detail, so two that share most of theirs are copies. Images with
a common layout, such as solar cells or X-rays, all share most of their detail. Two of those are
copies only if they also match in the detail that distinguishes them from their peers, which are
other images with that layout.
"""

from functools import cached_property
from itertools import accumulate

import numpy as np

from shortcut_core.base.rows import Rows
from shortcut_core.data.splits import matching
from shortcut_core.data.splits.matching import Agreement, Thumbnail
from shortcut_core.data.splits.peers import Peers
from shortcut_core.data.splits.residuals import close_up, residual
from shortcut_core.data.splits.thumbnails import UPRIGHT, View

_SMALLEST_ALIGNED_SIDE = 24  # Any two shapes in smaller images can be aligned.
_LAYOUT_SAMPLE = 100
_LAYOUT_SHARE = 0.08  # The data has a common layout if this share of images match unrelated ones.

# Correlations of detail.
_SAME_LAYOUT = 0.65
_WORTH_SUBTRACTING = 0.88

# Limits on the residual after subtracting a copy from an image, as shares of:
_OF_CONTRAST = 0.055  # the image's contrast;
_OF_DISTINCTIVE_DETAIL = 0.5  # the residual after subtracting its peers instead;
_OF_TEXTURE = 0.6  # its fine detail, which for a plain shape is noise that no other image has.
_ROUNDING = 0.3  # In grey levels. Even a blank image leaves this residual.
_SHIFTED = np.array([[1.0, 0, 4], [0, 1, 4], [0, 0, 1]])


class PairJudge:
    """Tests pairs of images for being copies. Images are identified by their positions."""

    def __init__(self, images: Rows, greys: Rows, colors: np.ndarray) -> None:
        """`greys` and `colors` are the images' thumbnails."""
        self._images, self._greys, self._colors = images, greys, colors
        self._peers = Peers(greys)
        self._alignments: dict[tuple[int, int], Agreement] = {}
        self._is_tiny = min(images.shape[1:3]) < _SMALLEST_ALIGNED_SIDE

    def is_copy(self, one: int, view: View, other: int, usual: int) -> bool:
        """Returns whether `other` is approximately that view of `one`.

        `usual` is a similar but unrelated image to compare with, or -1 if there is none.
        """
        first, second = self._thumbnail(one).turned(view), self._thumbnail(other)
        third = self._thumbnail(usual) if usual >= 0 else None
        is_unchanged = view == UPRIGHT and matching.is_unchanged(first, second, third)
        if is_unchanged and (self._is_tiny or not self._share_a_layout):
            return True
        if self._is_tiny or (not is_unchanged and matching.is_bare(first, second, third)):
            return False
        pair = matching.agreement(first, view, second)
        is_alike = is_unchanged or matching.is_same_scene(first, view, second, pair, third)
        if is_alike and not self._share_a_layout:
            # If it also matches its peers, they may be more copies, or share a layout that only a
            # small part of the data has.
            is_same = matching.differ_in_grain_only(first, second)
            if is_same or not self._is_like(one, self._peers.nearest(one)):
                return True
        if not is_unchanged and pair.correlation < _WORTH_SUBTRACTING:
            return False
        left = residual(self._close_up(other), [(view.turned(self._close_up(one)), pair.transform)])
        if left.spread > max(_OF_CONTRAST * left.contrast, _ROUNDING):
            return False
        return is_unchanged or (
            (is_alike or left.typical < _OF_TEXTURE * left.texture)
            and left.spread < _OF_DISTINCTIVE_DETAIL * self._distinctive_detail(one, other)
            and left.spread < _OF_DISTINCTIVE_DETAIL * self._distinctive_detail(other, one)
        )

    def share_their_detail(self, one: int, view: View, other: int) -> bool:
        """A weak test that all copies pass, but not the ends of a long chain of similar images."""
        first, second = self._thumbnail(one).turned(view), self._thumbnail(other)
        return matching.agreement(first, view, second).correlation >= matching.SAME_DETAIL

    @cached_property
    def _share_a_layout(self) -> bool:
        """Whether so many unrelated images match that a matching layout is no sign of a copy."""
        sample = self._peers.sample[:_LAYOUT_SAMPLE]
        alike = (self._is_like(index, self._peers.distant(index)) for index in sample)
        return any(count >= _LAYOUT_SHARE * len(sample) for count in accumulate(map(int, alike)))

    def _is_like(self, index: int, others: list[int]) -> bool:
        return any(
            self._peer_alignment(other, index).correlation >= _SAME_LAYOUT for other in others
        )

    def _distinctive_detail(self, index: int, partner: int) -> float:
        """Returns the image's residual after subtracting its peers and any periodic pattern."""
        own = self._close_up(index)
        peers = [peer for peer in self._peers.nearest(index) if peer != partner]
        layouts = [
            (self._close_up(peer), self._peer_alignment(peer, index).transform) for peer in peers
        ]
        if matching.repeats(self._thumbnail(index).grey):
            layouts.append((own, _SHIFTED))
        return residual(own, layouts).spread

    def _peer_alignment(self, peer: int, index: int) -> Agreement:
        """Aligns a peer with an image. It is cached, since every pair of that image needs it."""
        if (peer, index) not in self._alignments:
            first, second = self._thumbnail(peer), self._thumbnail(index)
            self._alignments[peer, index] = matching.agreement(first, UPRIGHT, second)
        return self._alignments[peer, index]

    def _thumbnail(self, index: int) -> Thumbnail:
        return Thumbnail(self._greys[index].astype(float), self._colors[index].astype(float))

    def _close_up(self, index: int) -> np.ndarray:
        return close_up(self._images[np.array([index])][0])
