"""The audit after the repair: both models, on held-out images with each finding's cue swapped."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np

from shortcut_core.audit.data import DataAudit
from shortcut_core.audit.detection import Detection
from shortcut_core.base.randomness import derive_seed
from shortcut_core.cues.registry import CUES
from shortcut_core.data.dataset import Split
from shortcut_core.methods.method import Fitted
from shortcut_core.methods.trial import Trial
from shortcut_core.models.predictor import Predictor
from shortcut_core.report.page import Sheet
from shortcut_core.report.plots import image_grid
from shortcut_tools.repair.reliance import SwapTrial
from shortcut_tools.repair.targets import Plan

_SHOWN = 6


class Proof:
    """A SwapTrial for each cue that was removed or found.

    The main one has `count` images, others that were removed half as many, and the rest a third.

    Attributes:
      identity: A JSON value that changes when the swapped images do.
    """

    def __init__(
        self, trial: Trial, audit: DataAudit, plan: Plan, held_out: Split, count: int
    ) -> None:
        self._trial, self._held_out, self._removed = trial, held_out, plan.cues
        found = [d for d in audit.detections if d.finding.status == "found"]
        self._detections: dict[str, Detection] = {}
        for detection in (d for d in (*plan.targets, *found) if d.swap):
            self._detections.setdefault(detection.finding.cue, detection)
        self._counts = dict.fromkeys(self._detections, count // 3)
        removed = [cue for cue in plan.cues if cue in self._counts]
        self._counts |= dict.fromkeys(removed, count // 2) | dict.fromkeys(removed[:1], count)
        splits = (held_out, trial.dataset.splits["train"])
        self.identity = [
            self._counts,
            trial.seed,
            [s.fingerprint() for s in splits],
            len(audit.sampled),
        ]

    @cached_property
    def _trials(self) -> dict[str, SwapTrial]:
        train_count = len(self._trial.dataset.splits["train"])
        seed = derive_seed(self._trial.seed, "proof")
        return {
            cue: SwapTrial(detection, train_count, self._held_out, self._counts[cue], seed)
            for cue, detection in self._detections.items()
        }

    def measure(self, predictor: Predictor) -> dict[str, Any]:
        """A model's Reliance on each cue, as JSON holds it."""
        return {cue: asdict(trial.measure(predictor)) for cue, trial in self._trials.items()}

    def sheets(self, models: Mapping[str, Fitted]) -> list[Sheet]:
        """For each removed cue, a few swapped images with every model's answers.

        They are the first that the baseline gets wrong, whatever the others answer.
        """
        sheets, classes = [], self._trial.dataset.classes
        for cue in (cue for cue in self._removed if cue in self._trials):
            trial = self._trials[cue]
            answers = {n: m.predictor.logits(trial.with_other).argmax(1) for n, m in models.items()}
            shown = np.flatnonzero(answers["baseline"] != trial.hosts.labels)[:_SHOWN]
            if not len(shown):
                continue
            titles = [
                f"{classes[trial.hosts.labels[index]]}: "
                + ", ".join(f"{name} says {classes[own[index]]}" for name, own in answers.items())
                for index in shown
            ]
            rows = {"as it is": trial.hosts.images[shown], "swapped": trial.with_other[shown]}
            caption = (
                f"The first held-out images that the baseline gets wrong once {CUES[cue].noun} "
                "is another class's."
            )
            sheets.append(image_grid(caption, rows, titles))
        return sheets
