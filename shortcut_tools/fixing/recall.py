"""--recall: sets a model's decision threshold, and says what it promises and what it costs."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shortcut_core.base.errors import UserError
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.evaluation.recall import log_odds, recall_bound
from shortcut_core.methods.fitted import HeldOut
from shortcut_core.models.threshold import Threshold, decide
from shortcut_core.monitoring.recording import KnownConditions
from shortcut_core.report.page import Section, Table
from shortcut_core.report.wording import listed
from shortcut_tools.fixing.settings import FixSettings

_MOST_NAMED = 3  # Conditions or classes in one sentence. results.json has them all.


def recalled_class(settings: FixSettings, dataset: Dataset) -> int:
    """The label of the class in --recall, whose name may be in any letter case."""
    assert settings.required_recall is not None
    name, classes = settings.required_recall[0], dataset.classes
    alike = [own for own in classes if own.casefold() == name.casefold()]
    if name not in classes and len(alike) != 1:
        raise UserError(
            f"--recall names {name!r}, which is not one of the classes. It takes one of "
            f"{listed(list(map(repr, classes[:20])))}."
        )
    label = classes.index(name if name in classes else alike[0])
    if label not in dataset.splits["validation"].labels:
        raise UserError(
            f"--recall needs validation images of {classes[label]!r}, and there are none. "
            "Add some, or raise --validation_fraction."
        )
    return label


def set_threshold(
    settings: FixSettings,
    dataset: Dataset,
    held_out: HeldOut,
    conditions: KnownConditions | None,
    probabilities: np.ndarray,
) -> dict[str, Any]:
    """Gives one model's entry under `recall` in results.json.

    Args:
      settings: With --recall.
      dataset: The run's.
      held_out: The images that set the threshold.
      conditions: Of those images, if any are known.
      probabilities: The model's, for the scored split, on which the cost is measured.
    """
    assert settings.required_recall is not None
    label, required = recalled_class(settings, dataset), settings.required_recall[1]
    split, scores = held_out.split, log_odds(held_out.logits, label)
    codes = conditions.of(split) if conditions else np.zeros(len(split), int)
    descriptions: Sequence[str | None] = conditions.descriptions if conditions else [None]
    by_condition = [
        scores[_one_per_source(split, (split.labels == label) & (codes == code))]
        for code in range(len(descriptions))
    ]
    others = scores[split.labels != label]
    bound = recall_bound(by_condition, others, required, settings.recall_confidence)
    threshold = Threshold(dataset.classes[label], bound.threshold)
    labels = dataset.splits[settings.evaluate_on].labels
    answers = {
        "without": probabilities.argmax(1),
        "with": decide(probabilities, dataset.classes, threshold),
    }
    return {
        "class": threshold.label,
        "required": required,
        "confidence": settings.recall_confidence,
        "threshold": threshold.value,
        "promised": bound.is_promised,
        "guaranteed": bound.guaranteed,
        "validation_only": len(split) == len(dataset.splits["validation"]),
        "conditions": [
            {"condition": description, "images": count, "more_needed": max(0, bound.needed - count)}
            for description, count in zip(descriptions, bound.counts, strict=True)
        ],
        "class_recall": {
            dataset.classes[own]: {
                side: float(np.mean(given[labels == own] == own)) for side, given in answers.items()
            }
            for own in np.unique(labels)
        },
    }


def _one_per_source(split: Split, marked: np.ndarray) -> np.ndarray:
    """The positions of one marked image from each source: the bound needs independent images."""
    rows = np.flatnonzero(marked)
    rows = rows[np.argsort(split.digests[rows], kind="stable")]  # An order unrelated to the scores.
    return rows[np.unique(split.sources[rows], return_index=True)[1]]


def threshold_of(record: Mapping[str, Any]) -> Threshold:
    """From what `set_threshold` gave."""
    return Threshold(record["class"], record["threshold"])


def _share(value: float) -> str:
    return f"{100 * value:g}%"


def promise_sentence(model: str, record: Mapping[str, Any]) -> str:
    """Whether the recall is promised, and if not, how many more images that would take."""
    name, required, conditions = record["class"], _share(record["required"]), record["conditions"]
    where = " under every condition" if len(conditions) > 1 else ""
    confidence = f"with {_share(record['confidence'])} confidence"
    if record["promised"]:
        return (
            f"At a threshold of {record['threshold']:.3g}, models/{model} finds at least "
            f"{required} of the {name!r} images{where}, {confidence}."
        )
    short = sorted((c for c in conditions if c["more_needed"]), key=lambda c: -c["more_needed"])
    wanted = [
        f"{one['more_needed']} more {name!r} images"
        + (f" that {one['condition']}" if one["condition"] else "")
        for one in short[:_MOST_NAMED]
    ]
    if len(short) > _MOST_NAMED:
        wanted.append(f"more under {len(short) - _MOST_NAMED} other conditions")
    guaranteed = math.floor(100 * record["guaranteed"])
    sure = "no recall is assured"
    if guaranteed:
        sure = f"a recall of only {guaranteed}% is assured{where}, {confidence}"
    split = "validation" if record["validation_only"] else "training or validation"
    return (
        f"A recall of {required} for {name!r} cannot be promised for models/{model}. Its threshold "
        f"of {record['threshold']:.3g} is a best estimate, at which {sure}. The promise "
        f"needs {listed(wanted)}, in the {split} split."
    )


def _cost_sentence(record: Mapping[str, Any], split: str) -> str:
    recalls = dict(record["class_recall"])
    own = recalls.pop(record["class"], None)
    costliest = sorted(recalls.items(), key=lambda item: item[1]["with"] - item[1]["without"])
    changes = [
        f"{name!r} from {sides['without']:.0%} to {sides['with']:.0%}"
        for name, sides in [*([(record["class"], own)] if own else []), *costliest[:_MOST_NAMED]]
    ]
    return f"On the {split} images, the threshold takes the recall of {listed(changes)}."


def recall_section(records: Mapping[str, Mapping[str, Any]], split: str) -> Section:
    """For each model's record: the promise, the cost, and the images behind the threshold."""
    sentences = [
        f"{promise_sentence(model, record)} {_cost_sentence(record, split)}"
        for model, record in records.items()
    ]
    rows = [
        [model, one["condition"] or "all", str(one["images"]), str(one["more_needed"])]
        for model, record in records.items()
        for one in record["conditions"]
    ]
    name = next(iter(records.values()))["class"]
    caption = f"Independent {name!r} images that set the threshold"
    table = Table(caption, ["model", "images that", "count", "more needed"], rows, 2)
    note = (
        "The cost can fall mostly on one group: `shortcut export` and `evaluate` show it by group. "
        "They and `predict` apply the threshold. This report's other figures do not."
    )
    return Section("The decision threshold", [*sentences, table, note])
