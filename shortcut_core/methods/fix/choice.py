"""Collects each Repair's candidates, chooses among them, and builds the chosen model."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shortcut_core.audit.data import DataAudit
from shortcut_core.base.randomness import derive_seed, generator
from shortcut_core.config.thresholds import FEWEST_JUDGED
from shortcut_core.methods.estimator.classifier import RepairedClassifier
from shortcut_core.methods.estimator.selection import Entry, Rule, Selection, score_entries
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.fix.case import Case
from shortcut_core.methods.fix.diagnosis import Diagnosis, audit_training, diagnose
from shortcut_core.methods.fix.settings import RepairConfig
from shortcut_core.methods.fix.swapped import swap_cue
from shortcut_core.methods.head import Head
from shortcut_core.methods.head_search import searches_heads
from shortcut_core.methods.registry import BASELINE, FIX, repairs_named
from shortcut_core.methods.repair import Candidate, Repair
from shortcut_core.methods.trial import Trial

_VALIDATION_IMAGES = 6000
_VALIDATION_SWAPS = 200


@dataclass(frozen=True)
class Choice:
    """The result of model selection for one Case.

    Attributes:
      model: The winner, which is the baseline unless a candidate beat it.
      approach: "head", "network", or "none" for the baseline.
      selection: Every candidate's score. None if no Repair applied.
      not_tried: For each Repair that did not compete, why not.
      rows: The positions in `case.train` of the images that `answers` is about.
      answers: The predictions of the baseline and of the repair for those images in nested
        cross-validation, [2, rows].
    """

    model: Fitted
    approach: str = "none"
    selection: Selection | None = None
    not_tried: dict[str, str] = field(default_factory=dict)
    rows: Sequence[int] = ()
    answers: Sequence[Sequence[int]] = ((), ())

    @property
    def method(self) -> str | None:
        """The name of the Repair that won, or None if the baseline stays."""
        return self.selection.method if self.selection and self.selection.winner else None


def _max_cost(case: Case) -> float:
    points = case.trial.config(RepairConfig).max_cost
    return 1.0 if points is None else points / 100


def _selected_on_validation(
    case: Case, entries: Sequence[Entry], keeps_baseline: bool
) -> Selection:
    """Chooses among whole networks, which are too slow to cross-validate."""
    seed = derive_seed(case.seed, "validation")
    rows = case.validation.sample(_VALIDATION_IMAGES, generator(seed))
    split = case.trial.dataset.splits["validation"].take(rows)
    swapped = [
        swap_cue(split, one, one.swap, case.donors_of(index), _VALIDATION_SWAPS, seed)
        for index, one in enumerate(case.edited_cues)
        if one.swap
    ]
    sets = [(split.images, np.arange(len(split))), *((one.images[:], one.hosts) for one in swapped)]
    with_baseline = [Entry("baseline", Candidate({}, lambda known: case.baseline)), *entries]
    held_out = []
    for entry in with_baseline:
        model = entry.candidate.fit(np.ones(len(case.train), bool))
        held_out.append([(case.logits_of(model, images), positions) for images, positions in sets])
    scores = score_entries(with_baseline, held_out, case.validation.take(rows))
    rule = Rule(case.classes, case.may_be_class, _max_cost(case), keeps_baseline)
    return rule.select(with_baseline, scores)


def _must_trust_user(case: Case) -> bool:
    """Whether the user has named the shortcut, and the validation images cannot judge a repair.

    With hardly a conflicting image among them, they would show only what a repair costs.
    """
    is_unjudged = not case.can_swap and case.validation.is_conflicting.sum() < FEWEST_JUDGED
    has_limit = case.trial.config(RepairConfig).max_cost is not None
    return case.evidence == "user" and bool(is_unjudged) and not has_limit


def _compare(
    case: Case, entries: Sequence[Entry], keeps_baseline: bool, prove: bool
) -> dict[str, Any]:
    """Fits and scores the candidates, and returns the result as a JSON value."""
    if case.trains_whole:
        keeps_baseline &= not _must_trust_user(case)
        selection = _selected_on_validation(case, entries, keeps_baseline)
        return {"selection": dataclasses.asdict(selection), "head": None}
    # In cross-validation a logistic head stands in for the baseline. If the real baseline was
    # trained another way, that head may score far higher, and it must not win for that reason when
    # the user has asked to remove the cue.
    keeps_baseline &= searches_heads(case.trial) or case.evidence != "user"
    estimator = RepairedClassifier(_max_cost(case))
    repaired = estimator.repair(case, entries, case.may_be_class, keeps_baseline, prove)
    head = repaired.head
    return {
        "selection": dataclasses.asdict(repaired.selection),
        "head": head and [head.weights.tolist(), head.bias.tolist()],
        "rows": repaired.rows.tolist(),
        "answers": repaired.answers.tolist(),
    }


def choose(
    case: Case,
    repairs: Sequence[Repair] | None = None,
    *,
    keeps_baseline: bool = True,
    prove: bool = False,
) -> Choice:
    """Compares the Repairs' candidates with the baseline, and builds the best model.

    Args:
      case: The training problem.
      repairs: The Repairs to try. Default: the ones in --repairs, or else all that apply.
      keeps_baseline: If False, the best candidate wins even if the baseline is better.
      prove: Whether to run nested cross-validation too, if the candidates are last layers.
    """
    trial, names = case.trial, case.trial.config(RepairConfig).repairs
    competing, not_tried = repairs or repairs_named(names), {}
    for repair in competing:
        if reason := repair.obstacle(case):
            not_tried[repair.name] = reason
        elif repair.on_request(case) and not (repairs or names):
            not_tried[repair.name] = "On this data it is tried only if --repairs names it."
    tried = [repair for repair in competing if repair.name not in not_tried]
    entries = [Entry(repair.name, one) for repair in tried for one in repair.propose(case)]
    if not entries:
        return Choice(case.baseline, not_tried=not_tried)
    versions = [[r.name, r.version, r.config and trial.config(r.config).identity()] for r in tried]
    guidance = [
        list(trial.guidance.groups),
        trial.guidance.unlabeled and trial.guidance.unlabeled.fingerprint(),
    ]
    inputs = (case.baseline.key, case.identity, versions, guidance, keeps_baseline, prove)
    stage = trial.stage("choice", *inputs, version=FIX.version)
    stored = stage.json("choice.json", lambda: _compare(case, entries, keeps_baseline, prove))
    selection, model, approach = Selection(**stored["selection"]), case.baseline, "none"
    if selection.winner:
        if stored["head"]:
            winner: Head | Fitted = Head(*map(np.array, stored["head"]))
        else:
            winner = entries[selection.winner - 1].candidate.fit(np.ones(len(case.train), bool))
        is_network = case.trains_whole and not isinstance(winner, Head)
        approach = "network" if is_network else "head"
        if isinstance(winner, Head):
            winner = case.layer.replaced(winner.after(case.reducer), stage.key)
        model = winner
    proof = {key: stored[key] for key in ("rows", "answers") if key in stored}
    return Choice(model, approach, selection, not_tried, **proof)


def audit_and_baseline(trial: Trial) -> tuple[DataAudit, Fitted]:
    """Audits first, since the audit's pass through a backbone caches the baseline's features."""
    return audit_training(trial, trial.network.encoder), trial.fit(BASELINE)


def diagnose_and_choose(
    trial: Trial, repairs: Sequence[Repair] | None = None
) -> tuple[Diagnosis, Choice]:
    """Audits, trains the baseline, and repairs it with the best of `repairs`."""
    (audit, baseline), encoder = trial.shared(audit_and_baseline), trial.network.encoder
    diagnosis = diagnose(trial, baseline, audit, encoder, trains_whole=encoder is None)
    return diagnosis, choose(diagnosis.case, repairs) if diagnosis.case else Choice(baseline)


def fit_with(repairs: Sequence[Repair] | None, trial: Trial) -> Fitted:
    """The model that `diagnose_and_choose` gives, with notes on how it was chosen."""
    diagnosis, choice = diagnose_and_choose(trial, repairs)
    plan = diagnosis.plan
    notes = {
        "approach": choice.approach,
        "method": choice.method,
        "removed": plan.cues,
        "evidence": plan.targets[0].evidence if plan.targets else None,
        "undecided": [suspect.name for suspect in plan.undecided],
    }
    return dataclasses.replace(choice.model, notes=notes)


def fit_fix(trial: Trial) -> Fitted:
    """Audits, trains the baseline, and repairs it with the best of all Repairs that apply."""
    return fit_with(None, trial)
