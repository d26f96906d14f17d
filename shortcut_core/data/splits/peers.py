"""Finds an image's peers: images that have the same layout but are not its copies."""

import numpy as np
from scipy import stats

from shortcut_core.base.randomness import generator
from shortcut_core.base.rows import Rows
from shortcut_core.data.splits.matching import detail

MOST_COPIES = 12
"""If more images than this are all alike, they are assumed to share a layout, not to be copies."""

_SAMPLE = 4096  # Peers come from a sample of this size, which bounds the time per image.
_PEERS = 3
_DISTANT_SHARE = 0.1
_CERTAINTY = 0.99


class Peers:
    """Ranks a sample of the images by how well their detail correlates with one image's."""

    def __init__(self, greys: Rows) -> None:
        """`greys` are the thumbnails of all the images."""
        self._greys = greys
        self.sample = generator("peers").permutation(greys.shape[0])[:_SAMPLE]
        self._details = np.stack([self._detail(index) for index in self.sample])
        share = len(self.sample) / greys.shape[0]
        self._copies = int(stats.binom.ppf(_CERTAINTY, MOST_COPIES, share))

    def nearest(self, index: int) -> list[int]:
        """Returns the most similar images, after skipping as many as could be copies.

        The list is empty for a very small dataset.
        """
        return self._ranked(index, self._copies)

    def distant(self, index: int) -> list[int]:
        """Returns images 10% down the ranking. They match only if the data has a common layout."""
        return self._ranked(index, max(self._copies, int(_DISTANT_SHARE * len(self.sample))))

    def _ranked(self, index: int, skipped: int) -> list[int]:
        ranking = self.sample[np.argsort(-(self._details @ self._detail(index)), kind="stable")]
        return list(ranking[ranking != index][skipped : skipped + _PEERS])

    def _detail(self, index: int) -> np.ndarray:
        vector = detail(self._greys[index].astype(np.float32)).ravel()
        return np.asarray(vector / (np.linalg.norm(vector) + 1))
