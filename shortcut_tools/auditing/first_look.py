"""A first verdict from a small sample, for an audit that will take minutes.

The sample grows in stages, until one finding clearly leads. Each stage's sample is the start of the
next, and of the full one, so no features are computed twice. The full audit is not changed by the
first verdict, and keeps its own error rate.
"""

import math
from collections.abc import Sequence

from shortcut_core.audit.cached import cached_audit
from shortcut_core.audit.checks import checks_named
from shortcut_core.audit.data import trained_splits
from shortcut_core.audit.outcome import Audit
from shortcut_core.audit.sampling import sample_by_class
from shortcut_core.config.thresholds import ABOUT_AS_STRONG, UNDECIDED_STRENGTH
from shortcut_core.cues.registry import CUES
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.encoders.features import Encoder
from shortcut_core.encoders.phrasebook import Phrasebook
from shortcut_core.report.finding import Finding
from shortcut_core.runtime.devices import Devices
from shortcut_tools.auditing.settings import AuditSettings

STAGES = (120, 240)  # Images.
_FEWEST_PIXELS = 5_000_000  # In the full sample. With fewer, the whole audit takes under a minute.
_LARGEST_SHARE = 0.25  # Of the full sample's images that have to be encoded.


def is_worth_it(dataset: Dataset, encoder: Encoder, settings: AuditSettings) -> bool:
    """Whether the full sample has far more images to encode than the first look has."""
    pool = Split.joined([dataset.splits[name] for name in trained_splits(dataset)])
    first, full = (
        sample_by_class(pool.labels, pool.copies, count, settings.seed)
        for count in (STAGES[0], settings.sample_images)
    )
    is_quick = len(full) * math.prod(dataset.image_shape[:2]) < _FEWEST_PIXELS
    if is_quick or len(first) > _LARGEST_SHARE * len(full):
        return False
    return len(first) <= _LARGEST_SHARE * len(full) * encoder.missing_share(pool.take(full).images)


def first_look(
    dataset: Dataset,
    features: Encoder | None,
    words: Phrasebook | None,
    settings: AuditSettings,
    devices: Devices,
) -> Audit | None:
    """The audit of a small sample, or None unless it has a finding that certainly is strong."""
    cues = [name for name in checks_named(settings.cues or None) if name in CUES]
    for images in STAGES:
        data = cached_audit(
            dataset,
            features,
            words,
            settings,
            devices,
            only=trained_splits(dataset),
            cues=cues,
            images=images,
            seed=settings.seed,
        )
        audit = Audit(data)
        if not audit.main_findings:
            return None
        if _is_settled(audit.main_findings):
            return audit
        cues = _cues_that_could_lead(audit)
    return audit if audit.main_findings[0].interval[0] >= UNDECIDED_STRENGTH else None


def _is_settled(findings: Sequence[Finding]) -> bool:
    """Whether the first finding is certainly strong, and no other cue or phrase is about as strong.

    Unnamed clusters do not compete with a finding that is listed before them.
    """
    first, *others = findings
    rivals = [other.strength for other in others if not other.counts]
    is_ahead = max(rivals, default=0.0) < ABOUT_AS_STRONG * first.strength
    return is_ahead and first.interval[0] >= UNDECIDED_STRENGTH


def _cues_that_could_lead(audit: Audit) -> list[str]:
    """The cues whose interval reaches the leading finding's. The others need no more images."""
    least = audit.main_findings[0].interval[0]
    return list(dict.fromkeys(f.cue for f in audit.findings if f.interval[1] >= least))


def first_verdict(audit: Audit) -> str:
    """What the terminal and the early report say."""
    return (
        f"First verdict, from {len(audit.data.sampled):,} images: "
        f"{audit.main_findings[0].sentence} The audit goes on, and may find more."
    )
