"""Audits the training images, and decides which shortcuts to remove."""

from dataclasses import dataclass

import numpy as np

from shortcut_core.audit.cached import cached_audit
from shortcut_core.audit.data import DataAudit
from shortcut_core.base.progress import say
from shortcut_core.data.dataset import Split
from shortcut_core.encoders.backbone_names import BACKBONES
from shortcut_core.encoders.class_names import ClassNames
from shortcut_core.encoders.features import Encoder
from shortcut_core.encoders.language import open_phrasebook
from shortcut_core.encoders.opening import open_for_audit
from shortcut_core.encoders.phrasebook import Language
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.fix.case import Case
from shortcut_core.methods.fix.plan import Knowledge, Plan, Target, cues_to_audit, make_plan
from shortcut_core.methods.fix.settings import RepairConfig
from shortcut_core.methods.fix.suspects import ColumnSuspect, Pool
from shortcut_core.methods.trial import Trial


@dataclass(frozen=True)
class Diagnosis:
    """The audit's findings, and which of them to remove.

    Attributes:
      audit: The data audit of the training and validation images.
      plan: Which cues to remove, and why the others stay.
      case: The training problem for the Repairs. None if there is nothing to remove.
      alternative: The problem as it would be if the user had named `plan.lead` in --remove.
      names_describe: Whether the class names describe the images to a vision-language encoder.
      trains_whole: Whether a repair retrains the whole network, and not just its last layer.
    """

    audit: DataAudit
    plan: Plan
    case: Case | None
    alternative: Case | None
    names_describe: bool
    trains_whole: bool


def audit_training(trial: Trial, features: Encoder | None) -> DataAudit:
    """The data audit of the training and validation images."""
    config = trial.config(RepairConfig)
    named = [*config.remove, *trial.guidance.marked]
    by_default = (trial.settings.backbone or "").lower() != "none"
    words = open_phrasebook(trial.settings, trial.dataset, trial.devices, by_default, features)
    known = BACKBONES.get(features.backbone.name.lower()) if features else None
    if known and known.audited_by:
        features = open_for_audit(
            known.audited_by, features, trial.dataset, trial.settings, trial.devices
        )
    say("Auditing the training images.")
    return cached_audit(
        trial.dataset,
        features,
        words,
        trial.settings,
        trial.devices,
        only=("train", "validation"),
        cues=cues_to_audit(named),
        images=config.sample_images,
        seed=trial.seed,
    )


def _class_names(trial: Trial, audit: DataAudit, encoder: Language) -> ClassNames | None:
    """The encoded class names, or None if they do not describe the audited images."""
    names = ClassNames(encoder, trial.config(RepairConfig).names_in_words(audit.classes))
    audited = audit.pool.take(audit.sampled)
    return names if names.describe_the_images(audited.images, audited.labels) else None


def pool_of(trial: Trial, audit: DataAudit, encoder: Encoder | None) -> Pool:
    """The audit's images, and the user's examples."""
    split, examples = audit.pool, trial.guidance.examples
    is_learned = np.arange(len(split)) < len(trial.dataset.splits["train"])
    is_example, marks = np.zeros(len(split), bool), {}
    if examples is not None:
        new = examples.split.take(np.flatnonzero(~np.isin(examples.split.digests, split.digests)))
        split = Split.joined([split, new])
        is_learned = np.pad(is_learned, (0, len(new)), constant_values=True)
        is_example = np.isin(split.digests, examples.split.digests)
        for cue, given in examples.marks.items():
            mark_of = dict(zip(examples.split.digests, given, strict=True))
            marks[cue] = np.array([mark_of.get(digest, -1) for digest in split.digests])
    encode = encoder.pooled if encoder else None
    return Pool(split, audit.classes, is_learned, is_example, encode, trial.seed, marks)


def _columns(trial: Trial, pool: Pool) -> ColumnSuspect | None:
    columns, splits = trial.guidance.groups, trial.dataset.splits
    if not columns:
        return None
    given = Split.joined([splits["train"], splits["validation"]])
    has_all = set(columns) <= set(given.attributes)
    return ColumnSuspect(pool, columns, given if has_all else splits["train"])


def diagnose(
    trial: Trial, baseline: Fitted, audit: DataAudit, encoder: Encoder | None, trains_whole: bool
) -> Diagnosis:
    """Decides which of the audit's findings to remove, by the rule of evidence in plan.py.

    Args:
      trial: With the user's settings and guidance.
      baseline: The model to repair.
      audit: From `audit_training`.
      encoder: A pretrained encoder, whose features are searched for conditions.
      trains_whole: Whether a repair trains the whole network.
    """
    config, guidance, frozen = trial.config(RepairConfig), trial.guidance, trial.network.encoder
    reads_text = frozen is not None and frozen.backbone.has_text
    language = frozen if reads_text else audit.words and audit.words.encoder
    names = _class_names(trial, audit, language) if language else None
    pool = pool_of(trial, audit, encoder)
    known = Knowledge(
        remove=config.remove,
        allow=config.allow,
        marked=guidance.marked,
        columns=_columns(trial, pool),
        examples_conflict=guidance.unlabeled is None,
        by_names=names.scores if names else None,
        by_baseline=baseline.predictor.logits,
        has_encoder=encoder is not None,
        baseline_is_head=encoder is not None and encoder is frozen,
    )
    plan = make_plan(pool, audit, known)

    def case_for(targets: tuple[Target, ...]) -> Case | None:
        if not targets:
            return None
        return Case(trial, baseline, targets, trains_whole, names if reads_text else None)

    as_if_named = case_for((Target(plan.lead, "user"),)) if plan.lead else None
    return Diagnosis(
        audit, plan, case_for(plan.targets), as_if_named, names is not None, trains_whole
    )
