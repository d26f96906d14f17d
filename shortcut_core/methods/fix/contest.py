"""Has each Repair propose candidates, and the Judge rank them."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from shortcut_core.config import thresholds
from shortcut_core.cues.cue import Precedence
from shortcut_core.evaluation.judge import Judge, doubt_after
from shortcut_core.methods.fix.averaging import AVERAGED, best_scale, mean_head
from shortcut_core.methods.fix.case import Case
from shortcut_core.methods.fix.exam import Exam, exam_for
from shortcut_core.methods.fix.settings import RepairConfig
from shortcut_core.methods.fix.targets import allowed_cost
from shortcut_core.methods.head import Head
from shortcut_core.methods.registry import FIX
from shortcut_core.methods.repair import Candidate, Repair
from shortcut_core.methods.repairs.reweighting import plain_heads


def max_cost_of(case: Case) -> float | None:
    """The accuracy on ordinary images that a repair may cost. None for any."""
    config = case.trial.config(RepairConfig)
    if config.max_cost is not None:
        return config.max_cost / 100
    if case.is_asked:
        return None
    allowed = allowed_cost(case.targets, case.classes)
    is_style = case.has_style or any(t.precedence == Precedence.STYLE for t in case.targets[:1])
    if case.trains_whole or is_style or not case.real_images_judge:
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
    head = averaged(everything).after(case.reducer)
    return Head(scale * head.weights, scale * head.bias)


def sure_score(record: Mapping[str, Any]) -> float:
    """`Score.sure_score`, of a candidate's record."""
    return float(record["score"] - record["doubt"])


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
    doubt = min(doubt_after(case.conflicting), thresholds.SWAP_DOUBT if case.swaps_can_judge else 1)
    cost = 1.0 if limit is None else limit
    judge = Judge(exam.groups, exam.swapped_labels, cost, least_gain, doubt, exam.hosts)
    scores = [
        judge.score(own, leads[standing], candidate.is_blind)
        for own, (_, candidate) in zip(leads, named, strict=True)
    ]
    records = [
        {"method": name, "settings": dict(candidate.settings), **dataclasses.asdict(score)}
        for (name, candidate), score in zip(named, scores, strict=True)
    ]
    ranking = judge.ranking(scores[len(plain) :], scores[standing])
    alike = [i for i in ranking if entries[i][1].is_blind == entries[ranking[0]][1].is_blind]
    ranking = alike[:AVERAGED]
    head = _one_head(case, exam, [entries[index][1] for index in ranking]) if ranking else None
    proposed = records[len(plain) :]
    by_score = sorted(proposed, key=sure_score)
    return {
        "winner": ranking[0] if ranking else None,
        "head": head and [head.weights.tolist(), head.bias.tolist()],
        "chosen": [proposed[index] for index in (ranking if head else ranking[:1])],
        "plain": records[standing],
        "best": list({record["method"]: record for record in by_score}.values()),
    }


@dataclass(frozen=True)
class Outcome:
    """One contest. `search` is from `hold_contest`, and None if no Repair applied."""

    case: Case
    entries: Sequence[tuple[str, Candidate]]
    not_tried: dict[str, str]
    search: dict[str, Any] | None = None
    key: str = ""

    @property
    def is_settled(self) -> bool:
        """Whether swaps have nothing to add: real images judged, or the winner saw no cue.

        A few real images cannot tell which of the many heads that swaps would add is the best.
        """
        if self.search is None:
            return False
        winner = self.search["winner"]
        is_blind = winner is not None and self.entries[winner][1].is_blind
        return is_blind or self.case.real_images_judge


def _contest(case: Case, repairs: Sequence[Repair], is_named: bool) -> Outcome:
    trial, not_tried = case.trial, {}
    for repair in repairs:
        if reason := repair.obstacle(case):
            not_tried[repair.name] = reason
        elif repair.on_request(case) and not is_named:
            not_tried[repair.name] = "It is slow here; name it in --repairs."
    tried = [repair for repair in repairs if repair.name not in not_tried]
    entries = [(repair.name, one) for repair in tried for one in repair.propose(case)]
    if not entries:
        return Outcome(case, entries, not_tried)

    def compute() -> dict[str, Any]:
        with threadpool_limits(1, "blas"):  # Hundreds of small fits, which threads only slow.
            return hold_contest(case, entries)

    versions = [[r.name, r.version, r.config and trial.config(r.config).identity()] for r in tried]
    inputs = (case.baseline.key, case.identity, case.uses_swaps, versions)
    stage = trial.stage("choice", *inputs, version=FIX.version)
    return Outcome(case, entries, not_tried, stage.json("choice.json", compute), stage.key)


def last_contest(case: Case, repairs: Sequence[Repair], is_named: bool) -> Outcome:
    """Swaps cost a pass through the backbone. If they cannot judge, they wait until needed."""
    if case.can_swap and not (case.trains_whole or case.swaps_can_judge or is_named):
        first = _contest(dataclasses.replace(case, uses_swaps=False), repairs, is_named)
        if first.is_settled:
            spared = [r for r in repairs if r.obstacle(first.case) and not r.obstacle(case)]
            reasons = {repair.name: "Swaps were not needed." for repair in spared}
            return dataclasses.replace(first, not_tried=first.not_tried | reasons)
    return _contest(case, repairs, is_named)
