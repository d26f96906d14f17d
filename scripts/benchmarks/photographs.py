"""Times whole commands on BAR, and checks each export from full-size files in a fresh process.

usage: python scripts/benchmarks/photographs.py BAR_FOLDER WORK_FOLDER OUT.json [CASE...]

Each backbone's first case starts with an empty cache, so give an empty WORK_FOLDER. Cases that are
already in OUT.json and not named are kept. All of them take about 45 minutes on 2 cores.
"""

import csv
import io
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

SCRIPTS = Path(__file__).parents[1]
CASES = {
    "resnet18": "shortcut train --backbone=resnet18",
    "resnet18_again": "shortcut train --backbone=resnet18 --weight_decay=1",
    "dinov2_small": "shortcut train --backbone=dinov2_small",
    "dinov2_small_again": "shortcut train --backbone=dinov2_small --weight_decay=1",
    "resnet50": "shortcut train --backbone=resnet50 --image_size=112",
    "finetune": "shortcut train --backbone=resnet18 --finetune --image_size=112 --epochs=1",
    "fix": "shortcut fix --backbone=resnet18",
    "fix_dinov2": "shortcut fix --backbone=dinov2_small",
    "divine": "divine train --backbone=resnet18",
    "diffdiv": "diffdiv train --backbone=resnet18",
}
EXPORTS_CHECKED = ("resnet18", "dinov2_small", "resnet50", "finetune")
KEPT = ("accuracy", "accuracy_interval", "validation_accuracy", "mean_accuracy", "disagreement")
SERVE = """
import json, sys, tensorflow as tf
sys.modules["keras"] = sys.modules["keras_hub"] = None
model = tf.saved_model.load(sys.argv[1])
serve, paths = model.signatures["from_bytes"], json.load(sys.stdin)
rows = [serve(contents=tf.io.read_file(path)[None])["probabilities"][0] for path in paths]
print(json.dumps(tf.stack(rows).numpy().tolist()))
"""


def run(*words: object, given: str | None = None) -> str:
    command = [sys.executable, *map(str, words)]
    return subprocess.run(
        command, input=given, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def export_agreement(model: Path, images: Path) -> dict[str, Any]:
    """Compares `predict` with the SavedModel, when that is given each file's bytes."""
    printed = run(SCRIPTS / "shortcut_main.py", "predict", f"--model={model}", images)
    rows = list(csv.DictReader(io.StringIO(printed)))
    paths = json.dumps([row["path"] for row in rows])
    served = np.array(json.loads(run("-c", SERVE, model / "saved_model", given=paths)))
    classes = json.loads((model / "labels.json").read_text())
    answers = np.array([classes.index(row["label"]) for row in rows])
    gaps = np.abs(served[np.arange(len(rows)), answers] - [float(r["probability"]) for r in rows])
    return {
        "files": len(rows),
        "same_answer": float(np.mean(served.argmax(1) == answers)),
        "median_probability_gap": float(np.median(gaps)),
    }


def measure(case: str, bar: Path, work: Path) -> dict[str, Any]:
    command, *words = CASES[case].split()
    folder, cache = work / case, work / f"cache-{case.removesuffix('_again')}"
    start, before = time.monotonic(), os.times()
    run(SCRIPTS / f"{command}_main.py", *words, bar, f"--out={folder}", f"--cache_dir={cache}")
    seconds, after = time.monotonic() - start, os.times()
    results = json.loads((folder / "results.json").read_text())
    return {
        "command": CASES[case],
        "seconds": seconds,
        "cpu_seconds": after.children_user
        + after.children_system
        - before.children_user
        - before.children_system,
        "finding": results["finding"],
        "image_shape": results["data"]["image_shape"],
        "models": {n: {k: m[k] for k in KEPT if k in m} for n, m in results["models"].items()},
        "cost": results["cost"],
    }


def main(bar: str, work: str, out: str, *cases: str) -> None:
    for case in cases or CASES:
        found = measure(case, Path(bar), Path(work))
        if case in EXPORTS_CHECKED:
            found["export"] = export_agreement(
                Path(work, case, "models/baseline"), Path(bar, "test")
            )
        earlier = json.loads(Path(out).read_text()) if Path(out).exists() else {}
        Path(out).write_text(json.dumps(earlier | {case: found}, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
