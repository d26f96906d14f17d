"""Works out which of a model's outputs holds the classes' scores, and what kind of scores."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from scipy.special import log_softmax, logit

from shortcut_core.base.errors import UserError

ScoreKind = Literal["logits", "softmax", "sigmoid"]

LEAST_PROBABILITY = 1e-30
SIGMOID_MARGIN = 1e-7  # In float32, a probability nearer to 1 than this rounds to 1.
_SCORE_NAMES = re.compile("logit|prob|softmax|pred|score|class|label|main", re.IGNORECASE)


def squeezed(values: np.ndarray) -> np.ndarray:
    """[N] as [N, 1], and [N, 1, L], [N, L, 1, 1] or [N, 1, 1, L] as [N, L]."""
    is_one_row = values.ndim == 3 and values.shape[1] == 1
    is_one_cell = values.ndim == 4 and sorted(values.shape[1:])[:2] == [1, 1]
    if values.ndim == 1 or is_one_row or is_one_cell:
        return values.reshape(len(values), -1)
    return values


def choose_output(outputs: Mapping[str, np.ndarray], classes: int | None) -> str:
    """The name of the class scores among a model's outputs for the same few images."""
    if len(outputs) == 1:
        return next(iter(outputs))
    scores = {name: squeezed(v) for name, v in outputs.items() if v.dtype.kind == "f" and v.ndim}
    names = [name for name, values in scores.items() if values.ndim == 2]
    names = [name for name in names if max(2, scores[name].shape[1]) == classes] or names
    names = [name for name in names if "aux" not in name.lower()] or names
    if classes == 2:  # Prefer an output of two scores to one of a single number.
        names = [name for name in names if scores[name].shape[1] == 2] or names
    if not _agree([scores[name] for name in names]):
        names = [name for name in names if _SCORE_NAMES.search(name)]
    if not _agree([scores[name] for name in names]):
        listed = ", ".join(f"{name} {list(values.shape[1:])}" for name, values in outputs.items())
        raise UserError(
            f"It is not clear which output holds the classes: {listed}.\n"
            "Save the model with that output alone, or give the Python API a function instead."
        )
    return next((name for name in names if score_kind(scores[name]) == "logits"), names[0])


def score_kind(scores: np.ndarray) -> ScoreKind:
    """The kind of these scores. The images must differ widely, so that logits leave [0, 1]."""
    scores = scores[~np.isnan(scores).reshape(len(scores), -1).any(1)]
    if not scores.any() or scores.min() < 0 or scores.max() > 1 + 1e-3:
        return "logits"
    if scores.shape[-1] > 1 and np.allclose(scores.sum(-1), 1, atol=1e-2):
        return "softmax"
    return "sigmoid"


def as_logits(scores: np.ndarray, kind: ScoreKind) -> np.ndarray:
    """float32 [N, L], from [N, L] or a binary model's [N, 1]."""
    scores = scores.astype(np.float64)
    if kind == "softmax":
        scores = np.log(np.maximum(scores, LEAST_PROBABILITY))
    elif kind == "sigmoid":
        scores = logit(np.clip(scores, SIGMOID_MARGIN, 1 - SIGMOID_MARGIN))
    scores = np.where(np.isneginf(scores), np.log(LEAST_PROBABILITY), scores)
    if scores.shape[-1] == 1:
        scores = np.concatenate([np.zeros_like(scores), scores], -1)
    with np.errstate(over="ignore"):
        return scores.astype(np.float32)


def _agree(candidates: Sequence[np.ndarray]) -> bool:
    """Whether outputs are the same scores in other forms, as logits and probabilities are."""
    if len({scores.shape for scores in candidates}) != 1:
        return False
    forms = [np.exp(log_softmax(as_logits(s, score_kind(s)), 1)) for s in candidates]
    return all(np.allclose(form, forms[0], atol=1e-2) for form in forms[1:])
