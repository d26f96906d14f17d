"""How often an audit's first verdict names the finding with which the full audit leads.

usage: python scripts/benchmarks/first_verdict.py DATA OUT.json

The full audit is the default one. Each draw has another seed, and so other images. With the images'
features in the cache, BAR takes about half an hour on 2 cores.
"""

import dataclasses
import sys
from pathlib import Path
from typing import Any

from shortcut_core.base import files
from shortcut_core.runtime.startup import start_tensorflow

SEEDS = range(200, 220)  # The rules for stopping and for ordering were chosen on lower seeds.


def main(folder: str, out: str) -> None:
    start_tensorflow()
    from shortcut_core.audit.cached import cached_audit
    from shortcut_core.audit.outcome import Audit
    from shortcut_core.data.loading import load_dataset
    from shortcut_core.encoders.language import open_phrasebook
    from shortcut_core.runtime.devices import open_devices
    from shortcut_tools.auditing.first_look import first_look
    from shortcut_tools.auditing.run import audit_features
    from shortcut_tools.auditing.settings import AuditSettings

    def leading(audit: Audit | None) -> dict[str, Any]:
        if audit is None:
            return {"images": None, "finding": None}
        first = audit.main_findings[0]
        named = {"cue": first.cue, "phrase": first.phrase, "class": first.classes[0]}
        return {"images": len(audit.data.sampled), "finding": named}

    settings = AuditSettings(dataset=folder)
    dataset, devices = load_dataset(settings), open_devices(settings).unreplicated()
    words = open_phrasebook(settings, dataset, devices)
    given = dataset, audit_features(None, dataset, devices, settings, words), words
    images, seed = settings.sample_images, settings.seed
    full = Audit(cached_audit(*given, settings, devices, cues=None, images=images, seed=seed))
    results: dict[str, Any] = {"full": leading(full) | {"verdict": full.verdict}, "draws": []}
    for seed in SEEDS:
        first = first_look(*given, dataclasses.replace(settings, seed=seed), devices)
        results["draws"].append({"seed": seed} | leading(first))
        files.write_json(Path(out), results)


if __name__ == "__main__":
    main(*sys.argv[1:])
