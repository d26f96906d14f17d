"""A Predictor that runs a TFLite or ONNX file of ours."""

import time

import numpy as np

from shortcut_core.base.rows import Rows, slices
from shortcut_core.models.portable import runtimes
from shortcut_core.models.portable.metadata import CLASS_INDEX, PROBABILITIES
from shortcut_core.models.predictor import Predictor

_BATCH = 8
_WARM_UP_RUNS, _TIMED_RUNS, _TIMED_SECONDS = 3, 50, 2.0


class PortablePredictor(Predictor):
    """Takes the bytes of a file in either format. Its classes and threshold come from the file."""

    def __init__(self, content: bytes, threads: int | None = 1) -> None:
        self._file = runtimes.load(content, threads)
        self.threshold = self._file.metadata.threshold
        super().__init__(self._file.metadata.classes, self._file.image_shape)

    def answers(self, images: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The file's two outputs: probabilities [N, classes], and the class that it decides [N]."""
        parts = [self._file.run(images[part]) for part in slices(images.shape[0], _BATCH)]
        return (
            np.concatenate([part[PROBABILITIES] for part in parts]),
            np.concatenate([part[CLASS_INDEX] for part in parts]),
        )

    def probabilities(self, images: Rows) -> np.ndarray:
        return self.answers(images)[0]

    def logits(self, images: Rows) -> np.ndarray:
        return np.log(np.maximum(self.probabilities(images), np.finfo(np.float32).tiny))

    def seconds_for(self, image: np.ndarray) -> float:
        """The median CPU time to answer one image [H, W, C], to which other programs add little.

        Only the calling thread is timed, so the predictor must have one thread.
        """
        times: list[float] = []
        while len(times) < _WARM_UP_RUNS + _TIMED_RUNS:
            start = time.thread_time()
            self._file.run(image[None])
            times.append(time.thread_time() - start)
            if sum(times[_WARM_UP_RUNS:]) > _TIMED_SECONDS:
                break
        return float(np.median(times[_WARM_UP_RUNS:]))
