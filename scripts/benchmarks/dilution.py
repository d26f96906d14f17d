"""Tests whether DiffDiv fails on the sprites because of its samples or because of its objective.

usage: python scripts/benchmarks/dilution.py OUT.json STAGE_FOLDER     (about 7 minutes)

At each fidelity, the oracle estimates the share of the samples whose cues conflict. One ensemble is
trained to disagree on the samples, and another on real images with the same share of conflicts.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from diffdiv_tf import DiffDivSettings
from shortcut_core.base import files
from shortcut_core.runs.launch import begin

SETTINGS = {"members": 16, "counterfactuals": 1000, "fidelities": (400, 1200, 2000)}


def main(out: str, stages: str) -> None:
    call = begin(DiffDivSettings, None, None, SETTINGS)
    from diffdiv_tf import scoring
    from diffdiv_tf.experiment import DiffDivExperiment
    from diffdiv_tf.fidelity import counterfactuals, trained_sampler
    from diffdiv_tf.oracle import Oracle
    from diffdiv_tf.training import Unlabelled, train_ensemble
    from diffdiv_tf.wcst import cues_of
    from shortcut_core.data.dataset import Split
    from shortcut_core.methods.trial import Trial
    from shortcut_core.runs.lifecycle import load_inputs
    from shortcut_core.runtime.stages import Workspace

    run, count = DiffDivExperiment(load_inputs(call)), call.settings.counterfactuals
    cues, train = cues_of(run.dataset), run.dataset.splits["train"]
    assert cues is not None
    with tempfile.TemporaryDirectory() as logs:
        workspace = Workspace(Path(logs), Path(stages), run.inputs.devices, 60)
        trial = Trial(run.settings, run.dataset, run.network, workspace, seed=0)
        oracle, sampler = Oracle(trial, cues, run.settings.oracle_steps), trained_sampler(trial)

        def scores(images: Unlabelled) -> dict[str, Any]:
            fitted = train_ensemble(trial, "diluted", images).fitted()
            found = scoring.ensemble_metrics(trial, scoring.outputs_of(trial, fitted.key, fitted))
            read = dict(zip(cues.names, oracle.cues(images.images).T, strict=True))
            return {
                "off_diagonal": oracle.off_diagonal_fraction(images.images),
                "scale_against_color": float(np.mean(read["scale"] != read["color"])),
                "larger_than_its_color": float(np.mean(read["scale"] > read["color"])),
                "best_scale": found["best_cue_accuracy"]["scale"],
                "validation_accuracy": found["validation_accuracy"],
            }

        def diluted(share: float) -> Unlabelled:
            off = round(share * count)
            diagonal = train.take(np.linspace(0, len(train) - 1, count - off).astype(int))
            mixed = Split.joined([cues.ood.take(np.arange(off)), diagonal])
            return Unlabelled(mixed.images, mixed.fingerprint())

        results: dict[str, Any] = {"real": scores(diluted(1.0))}
        for fidelity in sampler.snapshots:
            samples = scores(counterfactuals(trial, sampler, fidelity, count))
            real = scores(diluted(samples["off_diagonal"]))
            results[str(fidelity)] = {"samples": samples, "diluted": real}
    files.write_json(Path(out), results)


if __name__ == "__main__":
    main(*sys.argv[1:])
