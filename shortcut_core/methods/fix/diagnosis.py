"""Audits the training images, and settles what is to be repaired and at what cost."""

from dataclasses import dataclass

from shortcut_core.audit.data import DataAudit, audit_data
from shortcut_core.audit.detection import Detection
from shortcut_core.audit.reliance import RelianceTest
from shortcut_core.base.progress import say
from shortcut_core.cues.cue import Features
from shortcut_core.cues.registry import CUES
from shortcut_core.encoders.language import open_phrasebook
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.fix.case import Case
from shortcut_core.methods.fix.conflicting import weigh
from shortcut_core.methods.fix.settings import RepairConfig
from shortcut_core.methods.fix.targets import Plan, choose_targets, cues_to_audit
from shortcut_core.methods.trial import Trial
from shortcut_core.report.wording import listed

_CHECKED_IMAGES = 100


@dataclass(frozen=True)
class Diagnosis:
    """The audit, the cues to remove, and the Case for the Repairs if there is anything to do."""

    audit: DataAudit
    plan: Plan
    case: Case | None

    @property
    def why_no_case(self) -> str:
        """Completes "No repair was made, as ...". What was not checked is never called clear."""
        findings = self.audit.findings
        if all(finding.status == "not_checked" for finding in findings):
            return "there are too few images to check any cue, so a shortcut may remain"
        reason = "the audit found no cue to remove"
        unchecked = dict.fromkeys(
            c for f in findings if f.status == "not_checked" for c in f.classes
        )
        if unchecked:
            return f"{reason}, but has too few images to check {listed(list(map(repr, unchecked)))}"
        undecided = [d.cue.noun for d in self.audit.detections if d.finding.status == "not_checked"]
        if undecided:
            return f"{reason}, but has too few images to rule out {listed(undecided)}"
        return reason


def audit_training(trial: Trial, features: Features | None) -> DataAudit:
    """The data audit of the training and validation images."""
    config = trial.config(RepairConfig)
    named, words = [*config.remove, *trial.guidance.marked], None
    if any(CUES[name].needs_words for name in named):
        words = open_phrasebook(trial.settings, trial.dataset, trial.devices)
    say("Auditing the training images.")
    return audit_data(
        trial.dataset,
        features,
        words=words,
        only=("train", "validation"),
        cues=cues_to_audit(named),
        images=config.sample_images,
        seed=trial.seed,
    )


def diagnose(trial: Trial, baseline: Fitted, audit: DataAudit, trains_whole: bool) -> Diagnosis:
    """Chooses the targets among the audit's findings, and weighs the images against them."""
    config, guidance, splits = trial.config(RepairConfig), trial.guidance, trial.dataset.splits

    def is_followed(detection: Detection) -> bool:
        test = RelianceTest(detection, audit, splits["validation"], _CHECKED_IMAGES, trial.seed)
        return test.measure(baseline.predictor).status == "found"

    plan = choose_targets(audit, config, guidance.marked, is_followed if trains_whole else None)
    if not (plan.targets or guidance.groups or guidance.examples):
        return Diagnosis(audit, plan, None)
    frozen = trial.network.encoder
    data = weigh(trial.dataset, audit, plan.targets, guidance.groups, guidance.examples, frozen)
    identity = [
        config.identity(),
        [[target.finding.cue, target.finding.classes] for target in plan.targets],
        list(guidance.groups),
        guidance.examples and guidance.examples.fingerprint(),
        [trial.seed, splits["train"].fingerprint()],
    ]
    is_asked = bool(config.remove or guidance.groups or guidance.examples)
    return Diagnosis(
        audit, plan, Case(trial, baseline, plan.targets, data, trains_whole, is_asked, identity)
    )
