"""Matches a model's outputs to the data's classes, and notices when the match looks wrong."""

import dataclasses
import shlex
from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import log_softmax
from scipy.stats import binom

from shortcut_core.base.errors import UserError
from shortcut_core.data.dataset import Dataset, encode
from shortcut_core.data.spelling import plain_form

Order = tuple[str, ...]  # Class names, by output.

_SATURATED_MARGIN = 40  # In logits. A larger median margin means that the input is too large.
_ORDER_SHOWN = 30
_OVERRIDE = "To skip this check, give both --classes and --input_range."


def stated_order(names: Sequence[str], dataset: Dataset, outputs: int, source: str) -> Order:
    """The class names from `source`, in the data's spelling. The data may lack some of them."""
    exact = {plain_form(name): name for name in dataset.classes}
    caseless = {plain_form(name).casefold(): name for name in dataset.classes}
    plain = [plain_form(name.strip()) for name in names]
    if not exact.keys() <= set(plain) and len(caseless) == len(exact):
        exact, plain = caseless, [name.casefold() for name in plain]
    order = tuple(exact.get(key, name) for key, name in zip(plain, names, strict=True))
    if unknown := [name for name in dataset.classes if name not in order]:
        raise UserError(f"{source} has no class {unknown[0]!r}. Use the data's class names.")
    check_names(order, outputs, source)
    return order


def check_names(names: Sequence[str], outputs: int, source: str) -> None:
    """Refuses a list that does not name each output once."""
    if len(names) != outputs:
        raise UserError(
            f"The model has {outputs} outputs, and {source} names {len(names)}. "
            "Name every output, in order."
        )
    if repeated := [name for position, name in enumerate(names) if name in names[:position]]:
        raise UserError(f"{source} names {repeated[0]!r} twice. Give each output its own name.")


def usual_orders(dataset: Dataset, outputs: int) -> list[Order]:
    """The orders in which training code lists classes, the likeliest first."""
    names = dataset.classes
    orders: list[Sequence[str]] = []
    numbers = {int(name): name for name in names if name.isdecimal() and len(name) < 10}
    if len(numbers) == len(names) and max(numbers) < outputs:
        by_number = [numbers.get(index, str(index)) for index in range(outputs)]
        orders += [by_number, sorted(by_number)]
    elif len(names) != outputs:
        raise UserError(
            f"The model has {outputs} outputs and the data {len(names)} classes. List the "
            "model's classes, in order, in --classes or in a labels.json beside it."
        )
    if len(names) == outputs:
        from_files = dataset.splits["train"].names is not None
        orders += [sorted(names), names] if from_files else [names, sorted(names)]
        orders.append(sorted(names, key=str.casefold))
    return list(dict.fromkeys(map(tuple, orders)))


def in_order(dataset: Dataset, order: Order) -> Dataset:
    """The dataset with its labels as positions in `order`."""
    position = encode(dataset.classes, order)
    splits, leaked = (
        {name: dataclasses.replace(one, labels=position[one.labels]) for name, one in parts.items()}
        for parts in (dataset.splits, dataset.leaked)
    )
    return dataclasses.replace(dataset, classes=order, splits=splits, leaked=leaked)


def misfit(logits: np.ndarray, labels: np.ndarray) -> float:
    """The error rate, with small penalties for the capped log-loss and for saturated logits."""
    losses = -log_softmax(logits.astype(float), 1)[np.arange(len(labels)), labels]
    errors = np.mean(logits.argmax(1) != labels)
    return float(errors + 0.05 * np.minimum(losses, 3).mean() + 0.02 * is_saturated(logits))


def is_saturated(logits: np.ndarray) -> bool:
    """Whether the logits are as extreme as those of a model given 0..255 in place of [0, 1]."""
    second, first = np.sort(logits, 1)[:, -2:].T
    return bool(np.median(first - second) > _SATURATED_MARGIN)


def right_if_reordered(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Which predictions are right under the best order of outputs, by 2-fold cross-validation."""
    answers, outputs = logits.argmax(1), logits.shape[1]
    half = np.empty(len(labels), bool)
    half[np.argsort(labels, kind="stable")] = np.arange(len(labels)) % 2
    right = np.empty(len(labels), bool)
    for fitted in (half, ~half):
        meaning = _best_permutation(answers[fitted], labels[fitted], outputs)
        right[~fitted] = meaning[answers[~fitted]] == labels[~fitted]
    return right


def wrong_order(logits: np.ndarray, labels: np.ndarray, order: Order) -> str | None:
    """A warning if some other order of the outputs fits far better. Classes must be balanced."""
    right, reordered = logits.argmax(1) == labels, right_if_reordered(logits, labels)
    gained, lost = int(np.sum(reordered & ~right)), int(np.sum(right & ~reordered))
    if gained < 3 * lost or binom.sf(gained - 1, gained + lost, 0.5) > 0.005:
        return None
    better = [order[label] for label in _best_permutation(logits.argmax(1), labels, len(order))]
    cure = "Give its order with --classes or a labels.json."
    if len(better) <= _ORDER_SHOWN and not any("," in name for name in better):
        cure = f"If that is its order, give {shlex.quote('--classes=' + ','.join(better))}."
    return (
        f"The model was probably misread: it is right on {right.mean():.0%} of {len(labels)} "
        f"images, and on {reordered.mean():.0%} with its outputs in another order. "
        f"{cure} {_OVERRIDE}"
    )


def only_guessing(logits: np.ndarray, labels: np.ndarray) -> str | None:
    """A warning if the model's balanced accuracy is not significantly above chance."""
    right = logits.argmax(1) == labels
    recalls = [right[labels == label].mean() for label in np.unique(labels)]
    accuracy, chance = float(np.mean(recalls)), 1 / logits.shape[1]
    by_luck = binom.sf(round(accuracy * len(labels)) - 1, len(labels), chance)
    if by_luck < 0.005 or accuracy > chance + 0.3:
        return None
    return (
        f"The model was probably misread: it is right on {accuracy:.0%} of each class, which is no "
        "better than guessing. Check that this is its data, and how it takes its images "
        f"(docs/guides/models.md). {_OVERRIDE}"
    )


def _best_permutation(answers: np.ndarray, labels: np.ndarray, outputs: int) -> np.ndarray:
    """The label that best matches each output. In a tie, output i keeps label i."""
    counts = np.eye(outputs) / 2
    np.add.at(counts, (answers, labels), 1)
    return linear_sum_assignment(counts, maximize=True)[1]
