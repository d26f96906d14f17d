"""The proof of models/small, the network that the fixed model taught."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from shortcut_core.methods.fix.comparison import Comparison
from shortcut_core.report.page import Block, Command, Section, Table
from shortcut_tools.fixing.outcome import Outcome
from shortcut_tools.fixing.proof import EditedComparison

_FAR_BEHIND = 0.1  # In the groups' mean accuracy. The small model then carries a warning.


@dataclass(frozen=True)
class SmallOutcome:
    """The small model against the baseline and against its teacher, on the same held-out images.

    Attributes:
      outcome: The fixed model's, with the metrics of all the models.
      network: What --deploy named.
      parameters: How many it has.
      against_baseline: By group. None if no condition is known.
      against_teacher: The same images, with the fixed model in the baseline's place.
    """

    outcome: Outcome
    network: str
    parameters: int
    against_baseline: Comparison | None
    against_teacher: Comparison | None

    @property
    def is_far_behind(self) -> bool:
        """Whether it has lost much of its teacher's accuracy, over the groups or the classes."""
        if self.against_teacher:
            return self.against_teacher.gain.value <= -_FAR_BEHIND
        teacher, small = (_mean_recall(self.outcome.models[name]) for name in ("fixed", "small"))
        return teacher - small >= _FAR_BEHIND

    def record(self) -> dict[str, Any]:
        """`small` in results.json."""
        record: dict[str, Any] = {"network": self.network, "parameters": self.parameters}
        record |= {"proof": None, "against_teacher": None, "far_behind": self.is_far_behind}
        if self.against_baseline and self.against_teacher:
            proof, gain = (
                self.outcome.comparison_record(self.against_baseline),
                self.against_teacher.gain,
            )
            record["proof"] = proof | {"model": "small", "cross_validated": 0}
            record["against_teacher"] = {"gain": gain.value, "interval": [gain.low, gain.high]}
        return record

    def verdict_sentence(self) -> str:
        """What the run's verdict says of it."""
        if self.is_far_behind:
            return "To deploy, use models/small with care: it is far behind models/fixed."
        teacher = self.against_teacher
        if teacher is None or teacher.too_small.any() or not self.outcome.choice.method:
            return "To deploy, use models/small, which imitates models/fixed."
        groups = [teacher.in_group(*group) for group in np.argwhere(teacher.groups.counts)]
        fixed = min(group.before["accuracy"] for group in groups)
        small = min(group.after["accuracy"] for group in groups)
        return (
            f"To deploy, use models/small, which is right {small:.0%} of the time in its worst "
            f"group, where models/fixed is right {fixed:.0%}."
        )

    def text(self, split: str) -> str:
        """What the terminal, the page and the model's card say of it."""
        models, size = self.outcome.models, f"{self.parameters / 1e6:.2g} million parameters"
        if self.parameters < 1e6:
            size = f"{self.parameters:,} parameters"
        sentences = [
            f"models/small has {size}, and was taught by models/fixed. It is right on "
            f"{models['small']['accuracy']:.0%} of the {split} images, where its teacher is right "
            f"on {models['fixed']['accuracy']:.0%}."
        ]
        baseline, teacher = self.against_baseline, self.against_teacher
        if baseline and teacher and (count := baseline.against.images):
            edited = "edited to " if isinstance(baseline, EditedComparison) else "that "
            gain = baseline.gain
            value, low, high = (f"{100 * one:+z.0f}" for one in (gain.value, gain.low, gain.high))
            sentences += [
                f"On the {count:,} held-out images {edited}go against the shortcut it is right "
                f"{baseline.against.after['accuracy']:.0%} of the time, its teacher "
                f"{teacher.against.before['accuracy']:.0%}, and the baseline "
                f"{baseline.against.before['accuracy']:.0%}.",
                f"With all groups equally common, its accuracy differs from the baseline's by "
                f"{value} points (95% interval {low} to {high}).",
            ]
        if self.is_far_behind:
            sentences.append(
                "It is far behind its teacher. Give --unlabeled images from where it will be "
                "used, or a larger network."
            )
        return " ".join(sentences)

    def section(self, split: str) -> Section:
        """The page's section on it."""
        blocks: list[Block] = [self.text(split)]
        if self.against_baseline and self.against_teacher:
            blocks.append(self._groups_table(self.against_baseline, self.against_teacher))
        command = "shortcut export models/small --format=tflite --int8"
        blocks.append(Command("In the run's folder, this makes one file of it:", command))
        return Section("The small model", blocks)

    def _groups_table(self, baseline: Comparison, teacher: Comparison) -> Table:
        classes, titles = (
            self.outcome.diagnosis.audit.classes,
            self.outcome.condition_titles(baseline),
        )
        rows = []
        for label, code in np.argwhere(baseline.groups.counts):
            own, taught = baseline.in_group(label, code), teacher.in_group(label, code)
            shares = [
                f"{100 * side['accuracy']:.0f}" for side in (own.before, taught.before, own.after)
            ]
            rows.append([classes[label], titles[code], str(own.images), *shares])
        header = ["class", "images that", "count", "baseline", "fixed", "small"]
        return Table("Accuracy on held-out images (%)", header, rows, 2)


def _mean_recall(metrics: Mapping[str, Any]) -> float:
    return float(np.mean([one for one in metrics["class_recall"].values() if one is not None]))
