"""Outcome: what one seed of `fix` did and measured. The verdict and the page only display it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from shortcut_core.config.thresholds import FEWEST_JUDGED
from shortcut_core.methods.fix.choice import Choice
from shortcut_core.methods.fix.comparison import Comparison
from shortcut_core.methods.fix.diagnosis import Diagnosis
from shortcut_core.methods.fix.status import Status, status_of
from shortcut_core.methods.guidance import Guidance
from shortcut_core.runs.sections import FALL
from shortcut_tools.fixing.proof import EditedComparison


@dataclass(frozen=True)
class Outcome:
    """One seed's work.

    Attributes:
      diagnosis: The audit and the plan.
      choice: The fixed model.
      alternative: With an undecided cue, the model to use if the cue is a shortcut.
      real: The baseline against the fixed model, or the alternative, on unedited images.
      edited: The baseline against the fixed model on edited images.
      models: Each model's metrics, as in results.json.
    """

    diagnosis: Diagnosis
    choice: Choice
    alternative: Choice | None
    real: Comparison | None
    edited: Comparison | None
    models: Mapping[str, Mapping[str, Any]]

    @property
    def is_edited(self) -> bool:
        """Whether the verdict rests on edited images, for lack of real ones."""
        has_real = self.real is not None and self.real.against.images >= FEWEST_JUDGED
        return self.edited is not None and not has_real

    @property
    def comparison(self) -> Comparison | None:
        """The comparison that the verdict rests on."""
        return self.edited if self.is_edited else self.real

    @property
    def missed_classes(self) -> list[str]:
        """The classes of whose scored images the fixed model gets none right."""
        confusion = np.array(self.models["fixed"]["confusion"])
        missed = confusion.any(1) & (confusion.diagonal() == 0)
        return [self.diagnosis.audit.classes[label] for label in np.flatnonzero(missed)]

    @property
    def falls_on_test(self) -> bool:
        """Whether the fixed model does far worse on the scored images than on validation ones."""
        fixed = self.models["fixed"]
        return bool(fixed["validation_accuracy"] - fixed["accuracy_interval"][1] >= FALL)

    @property
    def still_follows_edits(self) -> bool:
        """Whether an edit that leaves the class alone still changes the fixed model's answers."""
        case, reliance = self.diagnosis.case, self.models["fixed"]["reliance"]
        cues = [one.cue.name for one in case.edited_cues] if case else []
        return any(reliance.get(cue, {}).get("status") == "found" for cue in cues)

    @property
    def is_unchecked(self) -> bool:
        """Whether the audit had too few images to check any cue."""
        return all(finding.status == "not_checked" for finding in self.diagnosis.audit.findings)

    @cached_property
    def status(self) -> Status:
        """The verdict in one word. Any sign of a remaining fault makes it more cautious."""
        status = status_of(
            self.diagnosis.plan, self.choice.selection, self.comparison, self.is_edited
        )
        if status in ("repaired", "likely_repaired"):
            has_fault = self.missed_classes or self.falls_on_test or self.still_follows_edits
            return "partly_repaired" if has_fault else status
        if status == "no_shortcut" and self.falls_on_test:
            return "not_repaired"
        return "undecided" if status == "no_shortcut" and self.is_unchecked else status

    @property
    def reason(self) -> str | None:
        """Completes "The fixed model is the baseline, as ...", if it is."""
        plan, selection = self.diagnosis.plan, self.choice.selection
        if self.choice.method:
            return None
        if self.is_unchecked and not plan.lead:
            return "there are too few images to check any cue"
        if plan.lead is None:
            return "the audit found no cue to remove"
        if self.status == "undecided":
            return f"nothing shows whether {plan.lead.noun} is part of the class"
        return "no candidate did better than the baseline" if selection else "no repair applies"

    def repair_record(self, guidance: Guidance, max_cost: float | None) -> dict[str, Any]:
        """`repair` in results.json."""
        plan, case, choice = self.diagnosis.plan, self.diagnosis.case, self.choice
        return {
            "approach": choice.approach,
            "reason": self.reason,
            "method": choice.method,
            "evidence": plan.targets[0].evidence if plan.targets else None,
            "removed": plan.cues,
            "phrases": plan.phrases,
            "left": plan.left,
            "groups": list(guidance.groups),
            "examples": len(guidance.examples.split) if guidance.examples else 0,
            "exceptions": int(case.conditions.is_conflicting.sum()) if case else None,
            "max_cost": None if max_cost is None else max_cost / 100,
            "search": _search_record(choice),
            "not_tried": choice.not_tried,
            "alternative": self.alternative and self.alternative.method,
        }

    def condition_titles(self, comparison: Comparison) -> list[str]:
        """For each of the comparison's conditions, what completes "Images that ..."."""
        lead, width = self.diagnosis.plan.lead, comparison.groups.sizes.shape[1]
        assert lead is not None
        if isinstance(comparison, EditedComparison):
            return ["were given their own class's cue", "were given another class's cue"]
        if width < lead.conditions.sizes.shape[1]:
            return ["go with the shortcut", "go against it"]
        return [lead.describe(code) for code in range(width)]

    @property
    def did_harm(self) -> bool:
        """Whether a repair was chosen, and the proof then showed the baseline to be better."""
        return self.status == "not_repaired" and self.choice.method is not None

    def proof_record(self) -> dict[str, Any] | None:
        """`proof` in results.json."""
        if self.comparison is None:
            return None
        return self.comparison_record(self.comparison) | {
            "model": "alternative" if self.alternative else "fixed",
            "cross_validated": 0 if self.is_edited else len(self.choice.rows),
        }

    def comparison_record(self, comparison: Comparison) -> dict[str, Any]:
        """The baseline against another model, as results.json holds it."""
        classes, titles = self.diagnosis.audit.classes, self.condition_titles(comparison)
        groups = [
            {
                "class": classes[label],
                "condition": titles[code],
                "rare": bool(comparison.groups.is_rare[label, code]),
                "too_small": bool(comparison.too_small[label, code]),
                **vars(comparison.in_group(label, code)),
            }
            for label, code in np.ndindex(comparison.groups.sizes.shape)
        ]
        return {
            "edited": isinstance(comparison, EditedComparison),
            "gain": comparison.gain.value,
            "interval": [comparison.gain.low, comparison.gain.high],
            "against": vars(comparison.against),
            "with": vars(comparison.sharing),
            "groups": groups,
        }


def _search_record(choice: Choice) -> dict[str, Any] | None:
    if choice.selection is None or not choice.selection.records:
        return None
    (plain, *proposed), winner = choice.selection.records, choice.selection.winner
    best = {one["method"]: one for one in sorted(proposed, key=lambda one: one["score"])}
    chosen = [choice.selection.records[winner]] if winner else []
    return {"plain": plain, "chosen": chosen, "best": list(best.values())}
