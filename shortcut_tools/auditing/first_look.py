"""A first verdict from a small sample, for an audit that will take minutes.

The small sample is the start of the full one, so its features are not computed twice. The full
audit is not changed by it, and keeps its own error rate.
"""

import math

from shortcut_core.audit.cached import cached_audit
from shortcut_core.audit.checks import checks_named
from shortcut_core.audit.data import trained_splits
from shortcut_core.audit.outcome import Audit
from shortcut_core.audit.sampling import sample_by_class
from shortcut_core.config.thresholds import UNDECIDED_STRENGTH
from shortcut_core.cues.registry import CUES
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.encoders.features import Encoder
from shortcut_core.encoders.phrasebook import Phrasebook
from shortcut_core.runtime.devices import Devices
from shortcut_tools.auditing.settings import AuditSettings

FIRST_IMAGES = 120
_FEWEST_PIXELS = 5_000_000  # In the full sample. With fewer, the whole audit takes under a minute.
_LARGEST_SHARE = 0.25  # Of the full sample's images that have to be encoded.


def is_worth_it(dataset: Dataset, encoder: Encoder, settings: AuditSettings) -> bool:
    """Whether the full sample has far more images to encode than the first look has."""
    pool = Split.joined([dataset.splits[name] for name in trained_splits(dataset)])
    first, full = (
        sample_by_class(pool.labels, pool.copies, count, settings.seed)
        for count in (FIRST_IMAGES, settings.sample_images)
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
    """The audit of the small sample, or None unless its leading finding is certainly strong."""
    cues = [name for name in checks_named(settings.cues or None) if name in CUES]
    data = cached_audit(
        dataset,
        features,
        words,
        settings,
        devices,
        only=trained_splits(dataset),
        cues=cues,
        images=FIRST_IMAGES,
        seed=settings.seed,
    )
    leading = Audit(data).main_findings[:1]
    return Audit(data) if leading and leading[0].interval[0] >= UNDECIDED_STRENGTH else None


def first_verdict(audit: Audit) -> str:
    """What the terminal and the early report say."""
    return (
        f"First verdict, from {len(audit.data.sampled):,} images: "
        f"{audit.main_findings[0].sentence} The audit goes on, and may find more."
    )
