"""Counts how often the recall that `fix --recall` promises holds on fresh, balanced images.

usage: python scripts/benchmarks/recall.py DATA_DIR RESULTS.json

Each draw trains on part of a dataset, whose conditions are given as with --groups, and is tested on
all the rest. It runs the heads, the cross-validation and the bound of `fix` on cached features.
"""

import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import logit

from shortcut_core.base import files
from shortcut_core.base.randomness import generator
from shortcut_core.runtime.startup import start_tensorflow

_RECALL, _CONFIDENCE = 0.95, 0.9
_DRAWS = 15  # For each dataset, direction, class and number of rare images.
_COMMON = 150  # Training images of each class under its usual condition.
_RARE = (8, 60)  # And under the other condition. The promise takes 59.
_SIDE = 224


def _features(images: Any) -> dict[str, Any]:
    """The teacher's and the student's, with the widths of the student's layers."""
    from shortcut_core.config.settings import Settings
    from shortcut_core.data.cache import cache_folder
    from shortcut_core.encoders.backbones import open_backbone
    from shortcut_core.encoders.features import Encoder
    from shortcut_core.methods.distillation.middle_layers import layer_widths, with_middle_layers
    from shortcut_core.runtime.devices import open_devices

    shape, place = (_SIDE, _SIDE, 3), (open_devices(Settings()), cache_folder(Settings()))
    teacher = Encoder(open_backbone("siglip", shape), *place, in_int8=True)
    small = Encoder(with_middle_layers(open_backbone("mobilenet", shape)), *place)
    widths = layer_widths(small.models().pooled)
    return {"fixed": teacher.pooled(images), "small": small.pooled(images), "widths": widths}


def _models(
    features: dict[str, Any], labels: np.ndarray, codes: np.ndarray, rows: np.ndarray, seed: int
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each model's held-out logits for the training `rows`, and its logits for all images."""
    from shortcut_core.conditions.conditions import Conditions, one_hot
    from shortcut_core.data.dataset import Split
    from shortcut_core.methods.distillation.last_layer import distil_head, standardizing_scales
    from shortcut_core.methods.distillation.transfer_set import TransferSet
    from shortcut_core.methods.estimator.case import FeatureCase, reducer_of
    from shortcut_core.methods.repairs.adjustment import adjusted_head
    from shortcut_tools.fixing.held_out import out_of_fold_logits

    conditions, sources = Conditions.known(codes[rows], labels[rows], 2), np.arange(len(rows))
    scaled = reducer_of(features["fixed"][rows], [], seed).logits(features["fixed"])
    case = FeatureCase(scaled[rows].astype(np.float32), conditions, sources, seed=seed)
    logits = adjusted_head(case, np.ones(len(rows), bool)).logits(scaled)
    held_out = out_of_fold_logits(case, lambda known: adjusted_head(case, known), logits[rows])
    assert held_out is not None
    yield "fixed", held_out, logits
    own = features["small"]
    scaled = (own - own[rows].mean(0)) * standardizing_scales(own[rows], features["widths"])
    split = Split.of(np.zeros((len(rows), 1, 1, 1), np.uint8), labels[rows])
    taught = logits[rows] - logits[rows].mean(1, keepdims=True)
    transfer = TransferSet(
        split, taught, one_hot(labels[rows], 2), codes[rows], sources, conditions
    )
    head, held_out = distil_head(scaled[rows], transfer)
    yield "small", held_out, head.logits(scaled)


def _draws(name: str, root: Path) -> Iterator[dict[str, Any]]:
    from shortcut_core.data.dataset import Split
    from shortcut_core.evaluation.recall import log_odds, recall_bound
    from shortcut_tools.benchmarking import expert_sources
    from shortcut_tools.benchmarking.experts import draw_groups, read_groups

    data = {"solar": expert_sources.SOLAR, "leaves": expert_sources.BLIGHT}[name]
    images = Split.joined(read_groups(data, root, _SIDE))
    features, labels = _features(images.images), images.labels
    codes = np.unique(images.attributes[data.attribute], return_inverse=True)[1]
    for rare, turn, seed in itertools.product(_RARE, (0, 1), range(_DRAWS)):
        counts = np.roll(np.where(np.eye(2, dtype=bool), _COMMON, rare), turn, 1)
        order = generator("recall", name, rare, turn, seed).permutation(len(labels))
        rows = draw_groups(labels, codes, counts, order)
        is_fresh = ~np.isin(np.arange(len(labels)), rows)
        models = _models(features, labels, codes, rows, seed)
        for (model, held_out, logits), label in itertools.product(models, (0, 1)):
            scores, is_own = log_odds(held_out, label), labels[rows] == label
            by_condition = [scores[is_own & (codes[rows] == code)] for code in (0, 1)]
            bound = recall_bound(by_condition, scores[~is_own], _RECALL, _CONFIDENCE)
            is_given = log_odds(logits, label) >= logit(bound.threshold)
            found, others = (
                [is_given[is_fresh & (labels == own) & (codes == code)].mean() for code in (0, 1)]
                for own in (label, 1 - label)
            )
            yield {
                "row": (name, model, rare),
                "promised": bound.is_promised,
                "holds": np.mean(found) >= _RECALL,
                "holds_under_each_condition": min(found) >= _RECALL,
                "recall": np.mean(found),
                "other_class_recall": 1 - np.mean(others),
            }


def main(data_dir: str, out: str) -> None:
    """Writes the mean of each measure, for each dataset, model and number of rare images."""
    start_tensorflow()
    by_row: dict[tuple[str, str, int], list[dict[str, Any]]] = {}
    for name in ("solar", "leaves"):
        for draw in _draws(name, Path(data_dir)):
            by_row.setdefault(draw.pop("row"), []).append(draw)
    rows = [
        {"data": name, "model": model, "rare_images": rare, "draws": len(draws)}
        | {key: float(np.mean([draw[key] for draw in draws])) for key in draws[0]}
        for (name, model, rare), draws in by_row.items()
    ]
    files.write_json(Path(out), {"recall": _RECALL, "confidence": _CONFIDENCE, "rows": rows})


if __name__ == "__main__":
    main(*sys.argv[1:])
