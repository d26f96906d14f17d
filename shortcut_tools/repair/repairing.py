"""The repair: audit, choose the cues, repair, and keep the result only if it is worth its cost.

Nothing here reads the test split.
"""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from shortcut_core.audit.data import DataAudit, audit_data
from shortcut_core.audit.detection import Detection
from shortcut_core.base.progress import say
from shortcut_core.cues.cue import Features
from shortcut_core.data.splits.carving import sample
from shortcut_core.methods.method import Fitted
from shortcut_core.methods.trial import Trial
from shortcut_tools.repair.approaches import refit_head, retrain
from shortcut_tools.repair.examples import Examples
from shortcut_tools.repair.exceptions import weigh
from shortcut_tools.repair.reliance import Reliance, SwapTrial
from shortcut_tools.repair.settings import RepairConfig
from shortcut_tools.repair.targets import Plan, allowed_cost, choose_targets, cues_to_audit

VERSION = 4
"""Raise it when a change to the repair, or to the cues that it swaps, alters its results."""
_CHECKED_IMAGES = 100
_COST_IMAGES = 5000
_LEAST_GAIN = 0.02


@dataclass(frozen=True)
class Guidance:
    """What the user knows of the shortcut, besides --remove and --allow."""

    groups: Sequence[str] = ()
    examples: Examples | None = None

    @property
    def marked(self) -> list[str]:
        """The cues that were marked on the audit's page."""
        return list(self.examples.marks) if self.examples else []


@dataclass(frozen=True)
class Decision:
    """What a repair did, and why. The fields are keys of results.json.

    Attributes:
      approach: "head", "network", or "none" if the fixed model is the baseline.
      reason: Why no repair was kept, if none was.
      removed: The cues that the repair was aimed at.
      left: For each other cue that was found or named, why it stays.
      groups: The columns that gave the groups.
      examples: How many examples were used.
      exceptions: How many training images go against the shortcut, if that was inferred.
      max_cost: The accuracy on ordinary images that it was allowed to cost. None for any.
      search: The cross-validated heads that were averaged, and the best plain one.
    """

    approach: str
    reason: str | None
    removed: Sequence[str]
    left: dict[str, str]
    groups: Sequence[str]
    examples: int
    exceptions: int | None = None
    max_cost: float | None = None
    search: dict[str, Any] | None = None


@dataclass(frozen=True)
class Repair:
    """The model to use, and how it came about."""

    fitted: Fitted
    plan: Plan
    decision: Decision


def audit_training(trial: Trial, features: Features | None, named: Sequence[str]) -> DataAudit:
    """The data audit of the training and validation images. `named` are the user's cues."""
    say("Auditing the training images.")
    return audit_data(
        trial.dataset,
        features,
        only=("train", "validation"),
        cues=cues_to_audit(named),
        images=trial.config(RepairConfig).sample_images,
        seed=trial.seed,
    )


def _reliance(trial: Trial, model: Fitted, detection: Detection) -> Reliance:
    """How far the model follows a cue, on validation images."""
    splits = trial.dataset.splits
    check = SwapTrial(
        detection, len(splits["train"]), splits["validation"], _CHECKED_IMAGES, trial.seed
    )
    return check.measure(model.predictor)


def _too_costly(trial: Trial, baseline: Fitted, fixed: Fitted, max_cost: float) -> str | None:
    """Says so if the validation images show a cost that is a standard error past the limit."""
    split = sample(trial.dataset.splits["validation"], _COST_IMAGES, "cost")
    before, after = (
        model.predictor.logits(split.images).argmax(1) == split.labels
        for model in (baseline, fixed)
    )
    losses = before.astype(float) - after
    if losses.mean() - losses.std() / math.sqrt(len(losses)) <= max_cost:
        return None
    return (
        f"the repair cost {100 * losses.mean():.1f} points on ordinary validation images, where "
        f"{100 * max_cost:.1f} were allowed (--max_cost)"
    )


def repair(
    trial: Trial, baseline: Fitted, audit: DataAudit, guidance: Guidance, whole_network: bool
) -> Repair:
    """Repairs `baseline`, or gives it back if there is nothing to gain.

    Args:
      trial: With the settings of RepairConfig.
      baseline: From `Trial.train`, or the user's model.
      audit: From `audit_training`.
      guidance: Groups and examples, if the user has any.
      whole_network: Whether to train the network anew, and not only its last layer.
    """
    config, examples = trial.config(RepairConfig), guidance.examples

    def is_followed(detection: Detection) -> bool:
        return _reliance(trial, baseline, detection).status == "found"

    def is_ignored(detection: Detection) -> bool:
        reliance = _reliance(trial, baseline, detection)
        return reliance.status == "clear" and reliance.interval[0] == 0

    plan = choose_targets(audit, config, guidance.marked, is_followed if whole_network else None)
    count = len(examples.split) if examples else 0
    decision = Decision("none", None, plan.cues, plan.left, list(guidance.groups), count)

    def unchanged(reason: str) -> Repair:
        return Repair(baseline, plan, dataclasses.replace(decision, reason=reason))

    if not (plan.targets or guidance.groups or examples):
        return unchanged("there was no cue to remove")
    is_asked = bool(config.remove or guidance.groups or examples)
    max_cost = None if is_asked else allowed_cost(plan.targets, len(trial.dataset.classes))
    if config.max_cost is not None:
        max_cost = config.max_cost / 100
    limit = 1.0 if max_cost is None else max_cost
    frozen = trial.network.extractor
    data = weigh(trial.dataset, audit, plan.targets, guidance.groups, examples, frozen)
    decision = dataclasses.replace(decision, exceptions=data.exceptions, max_cost=max_cost)
    identity = [
        VERSION,
        config.identity(),
        [[target.finding.cue, target.finding.classes] for target in plan.targets],
        list(guidance.groups),
        examples and examples.fingerprint(),
        [trial.seed, trial.dataset.splits["train"].fingerprint()],
    ]
    not_followed = "the baseline does not follow the cues that were found"
    if whole_network:
        if not is_asked and all(map(is_ignored, plan.targets)):
            return unchanged(not_followed)
        fixed = retrain(trial, data, plan.targets, identity)
    else:
        fixed, search = refit_head(trial, baseline, data, plan.targets, limit, identity)
        decision = dataclasses.replace(decision, search=search)
        gain = search["chosen"][0]["score"] - search["plain"]["score"]
        if gain < _LEAST_GAIN and not is_asked and all(map(is_ignored, plan.targets)):
            return unchanged(not_followed)
    if reason := _too_costly(trial, baseline, fixed, limit):
        return unchanged(reason)
    approach = "network" if whole_network else "head"
    return Repair(fixed, plan, dataclasses.replace(decision, approach=approach))
