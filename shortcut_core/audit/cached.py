"""The data audit as the commands run it: with the cache's memory, and the time left."""

import hashlib
import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from shortcut_core.audit.data import DataAudit, audit_data, trained_splits
from shortcut_core.audit.memory import NO_MEMORY, Memory
from shortcut_core.audit.sampling import sample_by_class
from shortcut_core.config.settings import RunSettings
from shortcut_core.data.cache import cache_folder
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.encoders.feature_store import FeatureStore
from shortcut_core.encoders.features import Encoder
from shortcut_core.encoders.phrasebook import Language, Phrasebook
from shortcut_core.runtime.devices import Devices

_SECONDS_A_PIXEL = 1.3e-6  # For the cues' own measures, on a core of 2021.


@cache
def _source_digest() -> str:
    """Any change to the package, released or not, sets aside all that was kept."""
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def _open_memory(settings: RunSettings, devices: Devices, *encoders: Language | None) -> Memory:
    """For measures made with these `encoders`.

    Several workers keep none: one that recalled a measure would miss the others' passes.
    """
    if devices.workers > 1:
        return NO_MEMORY
    store = FeatureStore(cache_folder(settings) / "features")
    return Memory(store).about(_source_digest(), [one and one.identity for one in encoders])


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
    language = words.encoder if words else None
    pool = Split.joined([dataset.splits[name] for name in only or trained_splits(dataset)])
    sampled = pool.take(sample_by_class(pool.labels, pool.copies, images, seed))
    if isinstance(language, Encoder):
        language.expect(sampled.images)
    if features and (cues is None or "background" in cues):
        features.expect(sampled.images, derived=len(sampled))  # Again, with the subject hidden.
    devices.forecast.expect_step("audit", _SECONDS_A_PIXEL * math.prod(sampled.images.shape[:3]))
    memory = _open_memory(settings, devices, features, language)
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
