"""Describes how the kinds of image differ, using the other cues' measures."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from shortcut_core.audit.detection import Detection
from shortcut_core.cues.cluster import kind_name
from shortcut_core.report.wording import listed

_LEAST_AUC = 0.8
_MOST_TRAITS = 3


def _pairs_won(values: np.ndarray, has_kind: np.ndarray) -> np.ndarray:
    """Mann and Whitney's U for each measure: the pairs in which the kind's image is higher."""
    count = has_kind.sum()
    return stats.rankdata(values, axis=0)[has_kind].sum(0) - count * (count + 1) / 2


def _aucs(values: np.ndarray, has_kind: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each measure's AUC for the kind, computed within classes so that the class has no effect."""
    classes = [labels == label for label in np.unique(labels)]
    won = np.sum([_pairs_won(values[rows], has_kind[rows]) for rows in classes], 0)
    pairs = sum(has_kind[rows].sum() * (~has_kind[rows]).sum() for rows in classes)
    return won / pairs if pairs else np.full(values.shape[1], 0.5)


def _best_trait(finding: Detection, codes: np.ndarray) -> tuple[float, int, str]:
    """The AUC, the kind and the description of the measure that best predicts a kind."""
    reading, traits = finding.reading, [(0.0, 0, "")]
    for kind in np.unique(codes).tolist():
        aucs = _aucs(reading.values, codes == kind, finding.split.labels)
        for measure, auc in zip(reading.measures, aucs.tolist(), strict=True):
            if words := measure.high if auc > 0.5 else measure.low:
                traits.append((round(max(auc, 1 - auc), 6), kind, words))
    return max(traits, key=lambda trait: trait[0])


def how_kinds_differ(findings: Sequence[Detection], cluster: Detection) -> list[str]:
    """A sentence for each kind that the findings' measures describe. Marks are not used."""
    assert cluster.reading.kinds is not None
    traits = [
        _best_trait(one, cluster.reading.kinds.conditions.codes)
        for one in findings
        if one.cue.in_pixels and one.reading.about is None and one.reading.embedding is None
    ]
    by_kind: dict[int, list[str]] = {}
    for auc, kind, words in sorted(traits, reverse=True)[:_MOST_TRAITS]:
        if auc >= _LEAST_AUC:
            by_kind.setdefault(kind, []).append(words)
    return [f"Images of {kind_name(kind)} {listed(by_kind[kind])}." for kind in sorted(by_kind)]
