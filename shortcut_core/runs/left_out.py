"""Reports the held-out images that were left out as leaks, and how that changed the figures."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.data.splits.carving import leak_sentences
from shortcut_core.evaluation.summary import split_metrics
from shortcut_core.report.page import Sheet
from shortcut_core.report.plots import image_grid

KEY = "with_left_out"
"""The key, in a model's metrics, of its figures on the split with the leaked images put back."""

_NOTABLE_SHARE = 1 / 20
_FIGURES = ("accuracy", "accuracy_interval", "balanced_accuracy", "worst_group_accuracy")
_PAIRS_SHOWN = 6


def many_left_out(dataset: Dataset, name: str) -> Split | None:
    """The images that were left out of a split, if they are more than a twentieth of it."""
    leaked = dataset.leaked.get(name)
    if leaked is None or name in dataset.carved:  # A split that leaked entirely was replaced.
        return leaked
    is_many = len(leaked) > _NOTABLE_SHARE * (len(leaked) + len(dataset.splits[name]))
    return leaked if is_many else None


def whole_split_metrics(
    dataset: Dataset,
    name: str,
    kept: np.ndarray,
    left_out: np.ndarray,
    groups: Sequence[str],
    min_group_size: int,
) -> dict[str, Any]:
    """A model's figures on a split as the user gave it, from its probabilities on both parts."""
    whole, probabilities = dataset.leaked[name], left_out
    if name not in dataset.carved:
        whole = Split.joined([dataset.splits[name], whole])
        probabilities = np.concatenate([kept, left_out])
    metrics = split_metrics(probabilities, whole, dataset.classes, groups, min_group_size)
    return {"images": len(whole)} | {key: metrics[key] for key in _FIGURES if key in metrics}


def left_out_sentences(results: Mapping[str, Any], dataset: Dataset, name: str) -> list[str]:
    """How many images of a split were left out and, if many, the figures with and without them."""
    scores = [
        f"{model} scores {_both_ways(metrics)}"
        for model, metrics in results["models"].items()
        if KEY in metrics
    ]
    counted = f"On the data's own {name} split, with those images counted, {'; '.join(scores)}."
    return [*leak_sentences(dataset, name), *([counted] if scores else [])]


def _both_ways(metrics: Mapping[str, Any]) -> str:
    whole, worst = metrics[KEY], "worst_group_accuracy"
    text = f"{whole['accuracy']:.1%} rather than {metrics['accuracy']:.1%}"
    if whole.get(worst) is None or metrics.get(worst) is None:
        return text
    return f"{text} (worst group: {whole[worst]:.1%} rather than {metrics[worst]:.1%})"


def pair_sheets(dataset: Dataset) -> list[Sheet]:
    """For each split that lost many images, a few of them above their matches in training."""
    sheets = []
    for name in dataset.leaked:
        if (leaked := many_left_out(dataset, name)) is None:
            continue
        trained = Split.joined([dataset.splits[part] for part in ("train", *dataset.carved)])
        tied = np.flatnonzero(np.isin(leaked.sources, trained.sources))
        tied = tied[np.unique(leaked.sources[tied], return_index=True)[1]][:_PAIRS_SHOWN]
        if not len(tied):  # --max_train_images dropped all of their partners.
            continue
        is_copy = np.isin(leaked.copies[tied], trained.copies)
        partners = [
            np.argmax(
                trained.copies == leaked.copies[at]
                if copied
                else trained.sources == leaked.sources[at]
            )
            for at, copied in zip(tied, is_copy, strict=True)
        ]
        rows = {"left out": leaked.images[tied], "in training": trained.images[np.array(partners)]}
        caption = (
            f"Some of the {len(leaked):,} {name} images that were left out, each above the "
            "training image that it matches. If the pairs are unrelated, --split_by=none keeps the "
            "split whole."
        )
        titles = ["same picture" if copied else "same subject" for copied in is_copy]
        sheets.append(image_grid(caption, rows, titles))
    return sheets
