"""A whole audit: its findings, its verdict, and what results.json holds of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from shortcut_core.audit.data import STATUS_ORDER, DataAudit
from shortcut_core.audit.model import ModelAudit
from shortcut_core.audit.slices import HeldOut
from shortcut_core.cues.finding import Finding
from shortcut_core.cues.registry import CUES
from shortcut_core.evaluation.unseen import NO_UNSEEN_IMAGES
from shortcut_core.report.wording import listed

_NAMED = 3


@dataclass(frozen=True)
class Audit:
    """The data audit, and if there was a model, its audit and its score on held-out images.

    `doubt` says why the model seems to have been misread. It then gets no verdict.
    """

    data: DataAudit
    model: ModelAudit | None = None
    held_out: HeldOut | None = None
    doubt: str | None = None

    @property
    def findings(self) -> list[Finding]:
        """Found, clear, then not checked. Within each, the model's come before the data's."""
        both = [*(self.model.findings if self.model else ()), *self.data.findings]
        return sorted(both, key=lambda finding: STATUS_ORDER.index(finding.status))

    @property
    def held_out_sentence(self) -> str:
        """How the model does on unseen images, or why that is not known."""
        return self.held_out.sentence if self.held_out else self.doubt or NO_UNSEEN_IMAGES

    @property
    def verdict(self) -> str:
        """The audit in a sentence."""
        data = _data_clause(self.data.findings)
        if self.model is None:
            return f"{data[0].upper()}{data[1:]}."
        if self.doubt:
            return f"There is no verdict on the model, which may have been misread; {data}."
        if relied_on := _causes(self.model.findings):
            return f"The model relies on {_nouns(relied_on)}; {data}."
        checked = {f.cue for f in self.model.findings if f.status == "clear"}
        if not checked:
            return f"The model could not be checked; {data}."
        return f"The model followed none of the {len(checked)} cues that could be tested; {data}."

    def failures(self, above: float, allowed: tuple[str, ...]) -> list[Finding]:
        """The findings stronger than `above`, but for allowed cues and what those explain."""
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


def _nouns(findings: list[Finding]) -> str:
    """Nearly all data has a recurring patch, its subject, so that is named only if it is alone."""
    cues = list(dict.fromkeys(finding.cue for finding in findings if finding.cue != "concept"))
    nouns = [CUES[cue].noun for cue in cues]
    if len(nouns) > _NAMED + 1:
        nouns[_NAMED:] = [f"{len(nouns) - _NAMED} more cues"]
    return listed(nouns) or "a recurring patch, which may be the subject itself"


def _data_clause(findings: tuple[Finding, ...]) -> str:
    causes = _causes(findings)
    # Copies, and a patient in two splits, spoil the scores and tell no class.
    telling = [f for f in causes if f.classes and f.cue != "duplicates"]
    clauses = []
    if telling:
        clauses.append(f"in the data, the class can be told from {_nouns(telling)}")
    if any(finding.cue == "duplicates" for finding in causes):
        clauses.append("some images have copies in another split or class")
    if any(not finding.classes for finding in causes):
        clauses.append("the splits are not independent")
    if clauses:
        return ", and ".join(clauses)
    checked = {finding.cue for finding in findings if finding.status == "clear"}
    if checked <= {"duplicates"}:
        return "the data has too few images to be checked for shortcuts"
    return f"none of the {len(checked)} cues that could be checked tells the class in the data"
