"""Has each Repair propose candidates, and builds the model that the Judge chooses."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from shortcut_core.audit.data import DataAudit
from shortcut_core.config import thresholds
from shortcut_core.data.splits.carving import sample
from shortcut_core.evaluation.judge import Judge, sure_cost
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.fix.averaging import AVERAGED, best_scale, mean_head
from shortcut_core.methods.fix.case import Case
from shortcut_core.methods.fix.diagnosis import Diagnosis, audit_training, diagnose
from shortcut_core.methods.fix.exam import Exam, exam_for
from shortcut_core.methods.fix.settings import RepairConfig
from shortcut_core.methods.fix.targets import allowed_cost
from shortcut_core.methods.head import Head
from shortcut_core.methods.registry import BASELINE, FIX, repairs_named
from shortcut_core.methods.repair import Candidate, Repair
from shortcut_core.methods.repairs.reweighting import plain_heads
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
    exceptions: int | None = None
    max_cost: float | None = None
    method: str | None = None
    search: dict[str, Any] | None = None
    not_tried: dict[str, str] = field(default_factory=dict)


def max_cost_of(case: Case) -> float | None:
    """The accuracy on ordinary images that a repair may cost. None for any."""
    config = case.trial.config(RepairConfig)
    if config.max_cost is not None:
        return config.max_cost / 100
    if case.is_asked:
        return None
    allowed = allowed_cost(case.targets, case.classes)
    if case.trains_whole or not case.real_images_judge:
        return allowed
    audited = min(len(case.train), config.sample_images or len(case.train))
    return min(allowed, thresholds.CONFLICTING_COST + (case.data.conflicting or 0) / audited)


def _one_head(case: Case, exam: Exam, best: Sequence[Candidate]) -> Head | None:
    """The mean of the best candidates that are heads, if the very best is one."""
    everything, fold = np.ones(len(case.train), bool), exam.folds[0]

    def averaged(known: np.ndarray) -> Head:
        models = [candidate.fit(known) for candidate in best]
        return mean_head([model for model in models if isinstance(model, Head)], case.features)

    if not isinstance(best[0].fit(fold.known), Head):
        return None
    real = fold.rows & (np.arange(len(fold.rows)) < len(exam.groups))
    scale = best_scale(averaged(fold.known).logits(exam.features()[real]), exam.labels[real])
    head = averaged(everything)
    return Head(scale * case.reducer.weights @ head.weights, scale * head.logits(case.reducer.bias))


def hold_contest(case: Case, entries: Sequence[tuple[str, Candidate]]) -> dict[str, Any]:
    """Scores the Repairs' candidates beside the baseline, and gives the outcome as JSON.

    Under cross-validation the baseline has seen every fold, so the best plain head stands for it.
    """
    exam, limit = exam_for(case), max_cost_of(case)
    plain = [Candidate({}, lambda known: case.baseline)] if case.trains_whole else plain_heads(case)
    named = [*(("baseline", candidate) for candidate in plain), *entries]
    leads = exam.margins([candidate for _, candidate in named])
    standing = int(np.mean(leads[: len(plain), : len(exam.groups)] > 0, axis=1).argmax())
    least_gain = 0.0 if case.is_asked else thresholds.LEAST_GAIN
    judge = Judge(exam.groups, exam.swapped_labels, 1.0 if limit is None else limit, least_gain)
    scores = [judge.score(own, leads[standing]) for own in leads]
    records = [
        {"method": name, "settings": dict(candidate.settings), **dataclasses.asdict(score)}
        for (name, candidate), score in zip(named, scores, strict=True)
    ]
    ranking = judge.ranking(scores[len(plain) :], scores[standing])[:AVERAGED]
    head = _one_head(case, exam, [entries[index][1] for index in ranking]) if ranking else None
    proposed = records[len(plain) :]
    by_score = sorted(proposed, key=lambda record: record["score"])
    return {
        "winner": ranking[0] if ranking else None,
        "head": head and [head.weights.tolist(), head.bias.tolist()],
        "chosen": [proposed[index] for index in (ranking if head else ranking[:1])],
        "plain": records[standing],
        "best": list({record["method"]: record for record in by_score}.values()),
    }


def _why_baseline_won(search: dict[str, Any], limit: float | None) -> str:
    best = max(search["best"], key=lambda record: record["score"])
    gains = best["score"] - search["plain"]["score"] >= thresholds.LEAST_GAIN
    if gains and limit is not None and best["cost"] > limit:
        return _too_costly(search["plain"]["accuracy"] - best["accuracy"], limit)
    return "no candidate did clearly better than the baseline against the cues"


def _too_costly(cost: float, limit: float) -> str:
    return (
        f"the repair cost {100 * cost:.1f} points on ordinary held-out images, where "
        f"{100 * limit:.1f} were allowed (--max_cost)"
    )


def _cost_on_validation(case: Case, fixed: Fitted, limit: float | None) -> str | None:
    """A last check of the finished model against the real baseline."""
    split = sample(case.trial.dataset.splits["validation"], _COST_IMAGES, "cost")
    if limit is None or not len(split):
        return None
    before, after = (
        model.predictor.logits(split.images).argmax(1) == split.labels
        for model in (case.baseline, fixed)
    )
    return (
        _too_costly(before.mean() - after.mean(), limit)
        if sure_cost(before, after) > limit
        else None
    )


def choose(
    trial: Trial, baseline: Fitted, diagnosis: Diagnosis, repairs: Sequence[Repair] | None = None
) -> tuple[Fitted, Decision]:
    """The model to use, which is the baseline unless a candidate beats it, and why.

    `repairs` are those that compete. Default: the ones in --repairs, or else all that apply.
    """
    guidance, plan, case = trial.guidance, diagnosis.plan, diagnosis.case
    examples = len(guidance.examples.split) if guidance.examples else 0
    decision = Decision("none", None, plan.cues, plan.left, list(guidance.groups), examples)
    if case is None:
        return baseline, dataclasses.replace(decision, reason=diagnosis.why_no_case)
    names = trial.config(RepairConfig).repairs
    is_named, repairs = bool(repairs or names), repairs or repairs_named(names)
    not_tried = {}
    for repair in repairs:
        is_slow = repair.on_request(case) and not is_named
        if reason := repair.obstacle(case) or (
            is_slow and "It is slow here; name it in --repairs."
        ):
            not_tried[repair.name] = reason
    limit, tried = max_cost_of(case), [r for r in repairs if r.name not in not_tried]
    decision = dataclasses.replace(
        decision, exceptions=case.data.conflicting, max_cost=limit, not_tried=not_tried
    )
    entries = [(repair.name, one) for repair in tried for one in repair.propose(case)]
    if not entries:
        return baseline, dataclasses.replace(decision, reason="no repair applies")

    def contest() -> dict[str, Any]:
        with threadpool_limits(1, "blas"):  # Hundreds of small fits, which threads only slow.
            return hold_contest(case, entries)

    versions = [[r.name, r.version, r.config and trial.config(r.config).identity()] for r in tried]
    stage = trial.stage("choice", baseline.key, case.identity, versions, version=FIX.version)
    search = stage.json("choice.json", contest)
    winner, head = search.pop("winner"), search.pop("head")
    decision = dataclasses.replace(decision, search=search)
    if winner is None:
        return baseline, dataclasses.replace(decision, reason=_why_baseline_won(search, limit))
    name, candidate = entries[winner]
    if head:
        fixed = case.layer.replaced(Head(*map(np.array, head)), stage.key)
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
