"""How well confidence matches accuracy."""

import numpy as np

CALIBRATION_BINS = 15


def calibration_error(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """Expected calibration error over equal-width bins of confidence (Guo et al., 2017)."""
    confidence = probabilities.max(1)
    bins = np.clip(np.ceil(confidence * CALIBRATION_BINS).astype(int), 1, CALIBRATION_BINS)
    gaps = np.bincount(bins, (probabilities.argmax(1) == labels) - confidence)
    return float(np.abs(gaps).sum() / len(labels))
