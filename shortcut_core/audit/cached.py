"""The data audit as the commands run it: with the cache's memory, and the time left."""

import math
from collections.abc import Sequence

from shortcut_core.audit.data import DataAudit, audit_data, trained_splits
from shortcut_core.audit.memory import open_memory
from shortcut_core.audit.sampling import sample_by_class
from shortcut_core.config.settings import RunSettings
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.encoders.features import Encoder
from shortcut_core.encoders.phrasebook import Phrasebook
from shortcut_core.runtime.devices import Devices

_SECONDS_A_PIXEL = 1.3e-6  # For the cues' own measures, on a core of 2021.


def cached_audit(
    dataset: Dataset,
    features: Encoder | None,
    words: Phrasebook | None,
    settings: RunSettings,
    devices: Devices,
    *,
    only: Sequence[str] | None = None,
    cues: Sequence[str] | None,
    images: int,
    seed: int,
) -> DataAudit:
    """The arguments are those of `audit_data`."""
    language = words and words.encoder
    pool = Split.joined([dataset.splits[name] for name in only or trained_splits(dataset)])
    sampled = pool.take(sample_by_class(pool.labels, pool.copies, images, seed))
    if isinstance(language, Encoder):
        language.expect(sampled.images)
    if features and (cues is None or "background" in cues):
        features.expect(sampled.images, derived=len(sampled))  # Again, with the subject hidden.
    devices.forecast.expect_step("audit", _SECONDS_A_PIXEL * math.prod(sampled.images.shape[:3]))
    memory = open_memory(settings, devices, features, language)
    audit = audit_data(
        dataset,
        features,
        words=words,
        only=only,
        cues=cues,
        images=images,
        seed=seed,
        memory=memory,
    )
    devices.forecast.expect_step("audit", 0)
    return audit
