"""Measures the audit on artefacts planted in PACS, on random halves, and against Datalab.

usage: python scripts/benchmarks/audit.py PART PACS_FOLDER OUT.json [--datalab=PYTHON] [--minutes=N]

PART is planted, cropped, controls, models (linear heads) or networks (small ones). OUT.json
gains the cases that it lacks, so a run can be stopped and taken up again. PYTHON is the interpreter
of an environment that has cleanlab[image].
"""

import argparse
import itertools
import json
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from artefacts import CROPPED, KNOWN, LATER, Artefact
from planted_data import random_halves, write_classes
from sklearn.linear_model import LogisticRegression

from shortcut_core.audit.data import DataAudit, audit_data
from shortcut_core.audit.model import audit_model, images_to_edit
from shortcut_core.base.rows import Rows
from shortcut_core.data.cache import cache_folder
from shortcut_core.data.dataset import Dataset
from shortcut_core.data.loading import load_dataset
from shortcut_core.encoders.backbones import open_backbone
from shortcut_core.encoders.features import Encoder
from shortcut_core.encoders.phrasebook import Phrasebook
from shortcut_core.models.keras_predictor import KerasPredictor
from shortcut_core.models.predictor import Predictor
from shortcut_core.runs.machine import describe_machine
from shortcut_core.runtime.devices import open_devices
from shortcut_tools import train
from shortcut_tools.auditing.settings import AuditSettings

ANIMALS = ("dog", "elephant", "giraffe", "horse")
SHARES = (0.9, 0.3)
CONTROL_SEEDS = range(1, 6)
MODEL_ARTEFACTS = (
    *("black_border", "warm_tint", "darkened", "blur"),
    *("corner_logo", "watermark", "meadow"),
)
Record = dict[str, Any]


class LinearModel(Predictor):
    """Logistic regression on a backbone's features of a dataset's training split."""

    def __init__(self, dataset: Dataset, features: Encoder) -> None:
        super().__init__(dataset.classes, dataset.image_shape)
        split, self.features_of = dataset.splits["train"], features.pooled
        self.head = LogisticRegression(max_iter=1000)
        self.head.fit(self.features_of(split.images), split.labels)

    def logits(self, images: Rows) -> np.ndarray:
        return self.head.predict_log_proba(self.features_of(images))


class Bench:
    """One backbone and one Datalab process, for all cases."""

    def __init__(self, pacs: Path, datalab: str | None) -> None:
        settings = AuditSettings()
        backbone = open_backbone("resnet18", (settings.photo_size, settings.photo_size, 3))
        self.pacs, self.devices = pacs, open_devices(settings)
        self.features = Encoder(backbone, self.devices, cache_folder(settings))
        self.features.models()
        siglip = open_backbone("siglip", backbone.image_shape)
        self.language = Encoder(siglip, self.devices, cache_folder(settings), in_int8=True)
        self.datalab = None
        if datalab:
            command = [datalab, str(Path(__file__).with_name("audit_datalab.py"))]
            self.datalab = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            )

    def audit(self, dataset: Dataset, cues: list[str] | None = None) -> DataAudit:
        """As `shortcut audit` does it."""
        words = Phrasebook(self.language, dataset.classes)
        return audit_data(dataset, self.features, words=words, cues=cues)

    def data_case(
        self, folder: str, seed: int, artefact: Artefact | None, share: float, root: Path
    ) -> Record:
        """Both tools' findings on two halves of a folder."""
        planted = write_classes(root, random_halves(self.pacs / folder, seed), artefact, share)
        started, seconds = time.monotonic(), self.devices.stopwatch.seconds
        spent = seconds["features"]
        audit = self.audit(_loaded(root))
        found = [
            {
                "cue": finding.cue,
                "phrase": finding.phrase,
                "strength": finding.strength,
                "explained_by": finding.explained_by,
                "examples": len(finding.examples),
                "planted_examples": len(planted & set(finding.examples)),
            }
            for finding in audit.findings
            if finding.status == "found"
        ]
        record: Record = {
            "folder": folder,
            "images": len(audit.pool),
            "found": found,
            "seconds": round(time.monotonic() - started, 1),
            "feature_seconds": round(seconds["features"] - spent, 1),
        }
        if artefact:
            record |= {"cue": artefact.cue, "share": share}
        if self.datalab and self.datalab.stdin and self.datalab.stdout:
            print(root, file=self.datalab.stdin, flush=True)
            record["datalab"] = json.loads(self.datalab.stdout.readline())
        return record

    def linear_model(self, root: Path) -> Predictor:
        """A head on the frozen backbone."""
        return LinearModel(_loaded(root), self.features)

    def small_network(self, root: Path) -> Predictor:
        """The baseline of `shortcut train`, from nothing at 64 px."""
        result = train(root, backbone="none", image_size=64, out=f"{root}-run")
        classes = result.results["data"]["classes"]
        return KerasPredictor(result.load_model("baseline"), classes, self.devices)

    def model_case(
        self, folder: str, artefact: Artefact, fit: Callable[[Path], Predictor], root: Path
    ) -> Record:
        """A model trained with the artefact and one trained without, audited on data with it."""
        halves = random_halves(self.pacs / folder, 0)
        write_classes(root / "with", halves, artefact, SHARES[0])
        write_classes(root / "without", halves)
        dataset = _loaded(root / "with")
        data = self.audit(dataset, [artefact.cue])
        record: Record = {"folder": folder, "cue": artefact.cue}
        for name in ("with", "without"):
            audit = audit_model(
                fit(root / name), data, images_to_edit(dataset), cues=[artefact.cue]
            )
            finding = audit.findings[0].record()
            record[name] = {key: finding[key] for key in ("status", "strength", "interval")}
        return record

    def cases(self, part: str) -> Iterator[tuple[str, Callable[[Path], Record]]]:
        """Each case's name, and the function that runs it in a scratch folder."""
        if part == "cropped":
            for animal in ANIMALS:
                yield animal, partial(self.data_case, f"photo/{animal}", 0, CROPPED, 1.0)
            return
        if part == "controls":
            for seed, animal in itertools.product(CONTROL_SEEDS, ANIMALS):
                folder = f"photo/{animal}"
                yield f"{folder} {seed}", partial(self.data_case, folder, seed, None, 0.0)
            return
        for index, (name, artefact) in enumerate((KNOWN | LATER).items()):
            folder = f"photo/{ANIMALS[index % len(ANIMALS)]}"
            if part == "planted":
                for share in SHARES:
                    yield f"{name} {share}", partial(self.data_case, folder, 0, artefact, share)
            elif name in MODEL_ARTEFACTS:
                fit = self.linear_model if part == "models" else self.small_network
                yield name, partial(self.model_case, folder, artefact, fit)


def _loaded(root: Path) -> Dataset:
    return load_dataset(AuditSettings(dataset=str(root)))


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("part", choices=("planted", "cropped", "controls", "models", "networks"))
    parser.add_argument("pacs", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--datalab")
    parser.add_argument("--minutes", type=float, default=np.inf)
    given = parser.parse_args()
    deadline, bench = time.monotonic() + 60 * given.minutes, Bench(given.pacs, given.datalab)
    results = json.loads(given.out.read_text()) if given.out.exists() else {}
    results["machine"] = describe_machine(bench.devices.names, 1)
    done = results.setdefault(given.part, {})
    for name, run in bench.cases(given.part):
        if name not in done and time.monotonic() < deadline:
            with tempfile.TemporaryDirectory() as scratch:
                done[name] = run(Path(scratch))
            given.out.write_text(json.dumps(results, indent=1) + "\n")
            print(name, json.dumps(done[name]), flush=True)


if __name__ == "__main__":
    main()
