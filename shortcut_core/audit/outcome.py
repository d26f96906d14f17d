"""A whole audit: its findings, its verdict, and its part of results.json."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from shortcut_core.audit.data import STATUS_ORDER, DataAudit
from shortcut_core.audit.model import ModelAudit
from shortcut_core.audit.slices import NO_UNSEEN_IMAGES, HeldOut
from shortcut_core.config.thresholds import DECLARED_CAUSE, PHRASES_A_CLASS
from shortcut_core.cues.registry import CUES
from shortcut_core.leaks.registry import LEAKS
from shortcut_core.report.finding import Finding
from shortcut_core.report.wording import listed, shown

_MOST_NAMED = 3


@dataclass(frozen=True)
class Audit:
    """The data audit and, if there was a model, its audit and its scores on held-out images.

    `doubt` says why the model's inputs or classes were probably misread. It is then not tested.
    """

    data: DataAudit
    model: ModelAudit | None = None
    held_out: HeldOut | None = None
    doubt: str | None = None

    @property
    def findings(self) -> list[Finding]:
        """Found, then clear, then not checked. Within each, the model's precede the data's."""
        both = [*(self.model.findings if self.model else ()), *self.data.findings]
        return sorted(both, key=lambda finding: STATUS_ORDER.index(finding.status))

    @property
    def held_out_sentence(self) -> str:
        """How the model does on unseen images, or why that is not known."""
        return self.held_out.sentence if self.held_out else self.doubt or NO_UNSEEN_IMAGES

    @property
    def main_findings(self) -> list[Finding]:
        """At most three causes that the user could act on: the model's, then the data's."""
        data = _leading(self.data.findings)
        model = _leading(self.model.findings) if self.model else []
        return [*model[: _MOST_NAMED - bool(data)], *data][:_MOST_NAMED]

    @property
    def verdict(self) -> str:
        """The audit in a sentence."""
        data = _data_clause(self.data.findings)
        if self.model is None:
            return f"{data[0].upper()}{data[1:]}."
        if self.doubt:
            return f"There is no verdict on the model, which may have been misread; {data}."
        if relied_on := _leading(self.model.findings) or _causes(self.model.findings):
            return f"The model relies on {_nouns(relied_on)}; {data}."
        if not self.model.tests:
            return f"There was no cue on which to test the model; {data}."
        if unknown := [t.finding for t in self.model.tests if t.finding.status == "not_checked"]:
            return f"It is unclear whether the model relies on {_nouns(unknown)}; {data}."
        return f"The model relies on none of the cues that could be tested; {data}."

    def failures(
        self, above: float, allowed: tuple[str, ...], named: tuple[str, ...]
    ) -> list[Finding]:
        """The findings stronger than `above`, except allowed cues and their side effects.

        A cue that may be the subject itself is allowed too, unless the user `named` it.
        """
        allowed += tuple(n for n, cue in CUES.items() if cue.may_be_subject and n not in named)
        return [
            finding
            for finding in self.findings
            if finding.status == "found"
            and finding.strength > above
            and not {finding.cue, finding.explained_by} & set(allowed)
        ]

    def record(self) -> dict[str, Any]:
        """The audit's part of results.json."""
        data = self.data
        counts = np.bincount(data.pool.labels[data.sampled], minlength=len(data.classes))
        results: dict[str, Any] = {
            "findings": [finding.record() for finding in self.findings],
            "phrases": _phrases_by_class(data),
            "sample": {
                "images": len(data.sampled),
                "of": len(data.pool),
                "by_class": dict(zip(data.classes, counts.tolist(), strict=True)),
            },
            "models": {},
        }
        if self.held_out:
            results["held_out"] = self.held_out.record()
        elif self.model:
            results["held_out"] = {"status": "not_checked", "sentence": self.held_out_sentence}
        return results


def _causes(findings: tuple[Finding, ...]) -> list[Finding]:
    return [f for f in findings if f.status == "found" and f.explained_by is None]


def _leading(findings: tuple[Finding, ...]) -> list[Finding]:
    """The causes, without those that may be the subject, and with one phrase for each class.

    A cue such as `background` is left out if a phrase describes the same class, as that says more.
    For the same reason, unnamed clusters come after the strongest phrase for a class of theirs.
    """
    causes = [f for f in _causes(findings) if f.leak or not CUES[f.cue].may_be_subject]
    worded = {name for finding in causes if finding.phrase for name in finding.classes}
    leading, described = [], set()
    for finding in causes:
        if finding.phrase:
            is_repeat = finding.classes[0] in described
            described.add(finding.classes[0])
        else:
            is_repeat = (
                not finding.leak
                and CUES[finding.cue].uses_words
                and not finding.headline
                and bool(worded & set(finding.classes))
            )
        if not is_repeat:
            leading.append(finding)
    clusters = next((finding for finding in leading if finding.counts), None)
    if clusters is None:
        return leading

    def describes_them(finding: Finding) -> bool:
        is_strong = finding.strength >= DECLARED_CAUSE * clusters.strength
        return bool(finding.phrase) and is_strong and finding.classes[0] in clusters.classes

    if phrase := next(filter(describes_them, leading[leading.index(clusters) :]), None):
        leading.remove(phrase)
        leading.insert(leading.index(clusters), phrase)
    return leading


def _phrases_by_class(data: DataAudit) -> dict[str, list[str]]:
    """The phrases that were found for each class, the strongest first."""
    strengths: dict[str, dict[str, float]] = {}
    for detection in data.measured:
        if detection.is_found and (phrase := detection.reading.phrase):
            for rule in detection.rules:
                strengths.setdefault(data.classes[rule.label], {})[phrase] = (
                    rule.contrast.difference
                )
    return {
        name: sorted(own, key=lambda p: -own[p])[:PHRASES_A_CLASS]
        for name, own in strengths.items()
    }


def _nouns(findings: list[Finding]) -> str:
    """Lists the findings' cues. One that may be the subject is named only if it is alone."""
    others = [finding for finding in findings if not CUES[finding.cue].may_be_subject]
    nouns = list(
        dict.fromkeys(
            f"whether an image is shown {shown(f.phrase)}" if f.phrase else CUES[f.cue].noun
            for f in others
        )
    )
    if len(nouns) > _MOST_NAMED + 1:
        nouns[_MOST_NAMED:] = [f"{len(nouns) - _MOST_NAMED} more cues"]
    return listed(nouns) or f"{CUES[findings[0].cue].noun}, which may be the subject itself"


def _predictors_clause(findings: tuple[Finding, ...]) -> str | None:
    """The verdict's clauses on what predicts the class, or None if nothing does.

    The headline of a cue with `is_one_thing` is included even if it is a side effect.
    """
    found = [f for f in findings if f.status == "found" and not f.leak]
    leading = [f for f in _leading(findings) if not f.leak][:_MOST_NAMED]
    once = [f for f in found if f.headline and CUES[f.cue].is_one_thing][:1]
    clauses = list(dict.fromkeys(f.headline for f in (*leading, *once) if f.headline))
    if plain := [f for f in leading or _causes(tuple(found)) if not f.headline]:
        also = "also " if leading and leading[0].counts else ""
        clause = f"the class can {also}be predicted from {_nouns(plain)}"
        clauses.insert(len(clauses) if leading and leading[0].headline else 0, clause)
    opening = "" if leading and leading[0].counts else "in the data, "  # "Your images are..."
    return opening + "; ".join(clauses) if clauses else None


def _data_clause(findings: tuple[Finding, ...]) -> str:
    causes, about_cues = _causes(findings), [f for f in findings if not f.leak]
    checked = {finding.cue for finding in about_cues if finding.status == "clear"}
    clauses = []
    if predictors := _predictors_clause(findings):
        clauses.append(predictors)
    elif checked:
        count = "the one cue" if len(checked) == 1 else f"any of the {len(checked)} cues"
        clauses.append(
            f"in the data, the class cannot be predicted from {count} that could be checked"
        )
    elif about_cues:
        clauses.append("the data could not be checked for any cue")
    clauses += dict.fromkeys(LEAKS[finding.cue].clause for finding in causes if finding.leak)
    if unchecked := dict.fromkeys(
        c for f in about_cues if f.status == "not_checked" for c in f.classes
    ):
        clauses.append(f"there are too few images to check {listed(list(map(repr, unchecked)))}")
    return ", and ".join(clauses) or "the checks that could run found no leak"
