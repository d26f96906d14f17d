"""Builds the model that the Judge chooses, and records why."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shortcut_core.audit.data import DataAudit
from shortcut_core.config import thresholds
from shortcut_core.data.splits.carving import sample
from shortcut_core.evaluation.judge import sure_cost
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.fix.case import Case
from shortcut_core.methods.fix.contest import last_contest, max_cost_of, sure_score
from shortcut_core.methods.fix.diagnosis import Diagnosis, audit_training, diagnose
from shortcut_core.methods.fix.settings import RepairConfig
from shortcut_core.methods.head import Head
from shortcut_core.methods.registry import BASELINE, repairs_named
from shortcut_core.methods.repair import Repair
from shortcut_core.methods.trial import Trial

_COST_IMAGES = 5000


@dataclass(frozen=True)
class Decision:
    """What `fix` did, and why. The fields are keys of results.json.

    Attributes:
      approach: "head", "network", or "none" if the fixed model is the baseline.
      reason: Why no repair was kept, if none was.
      removed: The cues that the repair was aimed at.
      left: For each other cue that was found or named, why it stays.
      groups: The columns that gave the groups.
      examples: How many examples were used.
      phrases: Those of `words` that it was aimed at.
      exceptions: How many training images conflict with the shortcut, if that was inferred.
      max_cost: The accuracy on ordinary images that it was allowed to cost. None for any.
      method: The Repair that won.
      search: The Judge's figures for the `chosen` candidates, the `plain` baseline, and the `best`
        candidate of each Repair.
      not_tried: For each other Repair, why not.
    """

    approach: str
    reason: str | None
    removed: Sequence[str]
    left: dict[str, str]
    groups: Sequence[str]
    examples: int
    phrases: Sequence[str] = ()
    exceptions: int | None = None
    max_cost: float | None = None
    method: str | None = None
    search: dict[str, Any] | None = None
    not_tried: dict[str, str] = field(default_factory=dict)


def _why_baseline_won(search: dict[str, Any], limit: float | None) -> str:
    best = max(search["best"], key=sure_score)
    gains = sure_score(best) - sure_score(search["plain"]) >= thresholds.LEAST_GAIN
    if gains and limit is not None and best["cost"] > limit:
        return _too_costly(search["plain"]["accuracy"] - best["accuracy"], limit)
    return "no candidate did clearly better than the baseline against the cues"


def _too_costly(cost: float, limit: float) -> str:
    return (
        f"the repair cost {100 * cost:.1f} points on ordinary held-out images, where "
        f"{100 * limit:.1f} were allowed (--max_cost)"
    )


def _cost_on_validation(case: Case, fixed: Fitted, limit: float | None) -> str | None:
    """A last check of the finished model against the real baseline.

    The Judge has allowed its cost, mostly on far more images, so only a clear excess overrules it.
    """
    split = sample(case.trial.dataset.splits["validation"], _COST_IMAGES, "cost")
    if limit is None or not len(split):
        return None
    before, after = (
        model.predictor.logits(split.images).argmax(1) == split.labels
        for model in (case.baseline, fixed)
    )
    return (
        _too_costly(before.mean() - after.mean(), limit)
        if sure_cost(before, after, errors=2) > limit
        else None
    )


def choose(
    trial: Trial, baseline: Fitted, diagnosis: Diagnosis, repairs: Sequence[Repair] | None = None
) -> tuple[Fitted, Decision]:
    """The model to use, which is the baseline unless a candidate beats it, and why.

    `repairs` are those that compete. Default: the ones in --repairs, or else all that apply.
    """
    guidance, plan = trial.guidance, diagnosis.plan
    examples = len(guidance.examples.split) if guidance.examples else 0
    groups = list(guidance.groups)
    decision = Decision("none", None, plan.cues, plan.left, groups, examples, plan.phrases)
    if diagnosis.case is None:
        return baseline, dataclasses.replace(decision, reason=diagnosis.why_no_case)
    names = trial.config(RepairConfig).repairs
    outcome = last_contest(diagnosis.case, repairs or repairs_named(names), bool(repairs or names))
    case, search, limit = outcome.case, outcome.search, max_cost_of(outcome.case)
    decision = dataclasses.replace(
        decision, exceptions=case.data.conflicting, max_cost=limit, not_tried=outcome.not_tried
    )
    if search is None:
        return baseline, dataclasses.replace(decision, reason="no repair applies")
    winner, head = search.pop("winner"), search.pop("head")
    decision = dataclasses.replace(decision, search=search)
    if winner is None:
        return baseline, dataclasses.replace(decision, reason=_why_baseline_won(search, limit))
    name, candidate = outcome.entries[winner]
    if head:
        fixed = case.layer.replaced(Head(*map(np.array, head)), outcome.key)
    else:
        whole = candidate.fit(np.ones(len(case.train), bool))
        assert isinstance(whole, Fitted)
        fixed = whole
    if costly := _cost_on_validation(case, fixed, limit):
        return baseline, dataclasses.replace(decision, reason=costly)
    approach = "network" if case.trains_whole and not head else "head"
    return fixed, dataclasses.replace(decision, approach=approach, method=name)


def audit_and_baseline(trial: Trial) -> tuple[DataAudit, Fitted]:
    """The audit comes first, as its pass through a backbone also gives the baseline's features."""
    return audit_training(trial, trial.network.encoder), trial.fit(BASELINE)


def fit_with(repairs: Sequence[Repair] | None, trial: Trial) -> Fitted:
    """Audits, trains the baseline, and repairs it with the best of `repairs`."""
    audit, baseline = trial.shared(audit_and_baseline)
    diagnosis = diagnose(trial, baseline, audit, trial.network.encoder is None)
    fitted, decision = choose(trial, baseline, diagnosis, repairs)
    notes = {"approach": decision.approach, "method": decision.method, "removed": decision.removed}
    return dataclasses.replace(fitted, notes=notes)


def fit_fix(trial: Trial) -> Fitted:
    """The same, with every Repair that applies."""
    return fit_with(None, trial)
