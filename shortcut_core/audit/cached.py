"""The data audit as the commands run it: with a stage that runs share, and a forecast of time.

The stage lies in the user's cache and not in the run folder, so that `fix` after `audit`, or with
other flags, finds the measures already made if its sample and its encoders are the same.
"""

import contextlib
import math
from collections.abc import Sequence
from pathlib import Path

from shortcut_core.audit.data import DataAudit, audit_data, trained_splits
from shortcut_core.audit.sampling import sample_by_class
from shortcut_core.base import files
from shortcut_core.base.source import source_digest
from shortcut_core.config.settings import RunSettings
from shortcut_core.cues.registry import CUES
from shortcut_core.data.cache import cache_folder, file_stamp
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.encoders.features import Encoder
from shortcut_core.encoders.phrasebook import Phrasebook
from shortcut_core.runtime.devices import Devices
from shortcut_core.runtime.stages import Workspace

SIZE_LIMIT = 5 * 2**30  # Bytes. The edited images of one cue take up to about 250 MB.
_SECONDS_PER_PIXEL = 1.3e-6  # For the cues' own measures, on one CPU core from 2021.


def _has_plugin(cues: Sequence[str] | None) -> bool:
    """Whether a cue comes from another package, whose code `source_digest` does not cover."""
    measures = [cue.measure for name, cue in CUES.items() if cues is None or name in cues]
    return not all(getattr(one, "__module__", "").startswith("shortcut_core.") for one in measures)


def _remove_oldest(folder: Path) -> None:
    """Removes the stages that were written longest ago, until the others fit in SIZE_LIMIT."""
    with contextlib.suppress(FileNotFoundError):  # Another run is removing them at this moment.
        total = 0
        for stage in sorted(folder.iterdir(), key=lambda path: -path.stat().st_mtime):
            total += sum(path.stat().st_size for path in stage.glob("[!.]*"))
            if total > SIZE_LIMIT:
                files.remove(stage)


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
    """Runs `audit_data`, whose docstring describes the arguments."""
    language = words.encoder if words else None
    pool = Split.joined([dataset.splits[name] for name in only or trained_splits(dataset)])
    sampled = pool.take(sample_by_class(pool.labels, pool.copies, images, seed))
    if isinstance(language, Encoder):
        language.expect(sampled.images)
    if features and (cues is None or "background" in cues):
        features.expect(sampled.images, derived=len(sampled))  # Again, with the subject hidden.
    devices.forecast.expect_step("audit", _SECONDS_PER_PIXEL * math.prod(sampled.images.shape[:3]))
    stage = None
    # Workers have caches of their own, and one that skipped a step would leave the others waiting.
    if devices.workers == 1 and not _has_plugin(cues):
        folder = cache_folder(settings) / "stages"
        _remove_oldest(folder)
        stage = Workspace(folder, folder, devices).stage(
            "audit",
            source_digest(),
            [encoder and encoder.identity for encoder in (features, language)],
            [sampled.fingerprint(), sampled.sources.tolist()],
            sampled.names is not None and file_stamp(list(map(str, sampled.names))),
            [dataset.classes, seed, dict(dataset.grey_ranges)],
        )
    audit = audit_data(
        dataset, features, words=words, only=only, cues=cues, images=images, seed=seed, stage=stage
    )
    devices.forecast.expect_step("audit", 0)
    return audit
