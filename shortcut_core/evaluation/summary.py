"""The figures that every report gives for a model on one split."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from shortcut_core.data.dataset import Split
from shortcut_core.evaluation.accuracy import score
from shortcut_core.evaluation.groups import group_metrics


def split_metrics(
    probabilities: np.ndarray,
    split: Split,
    classes: Sequence[str],
    groups: Sequence[str],
    min_group_size: int,
    answers: np.ndarray | None = None,
) -> dict[str, Any]:
    """Scores overall, by class and by group, under their keys in results.json.

    `answers` are the classes that the model gives, if those are not always the likeliest.
    """
    answers = probabilities.argmax(1) if answers is None else answers
    by_group = group_metrics(answers, split, groups, classes, min_group_size)
    return asdict(score(probabilities, split.labels, classes, split.sources, answers)) | by_group
