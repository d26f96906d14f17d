"""Measures the time and memory of `shortcut audit` on BAR's training images, and on ten times more.

usage: python scripts/benchmarks/audit_scale.py STEP BAR_TRAIN_FOLDER SCRATCH OUT.json

The steps are, in order: bar, tenfold_read, tenfold_audit. Each size starts with an empty cache. The
tenfold set holds ten random crops of each image. `shortcut inspect` decodes it before its audit.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

COMMAND = [sys.executable, str(Path(__file__).parents[1] / "shortcut_main.py")]
CROPS = 10
CROP_SHARE = 0.7


def write_crops(source: Path, target: Path) -> None:
    rng = np.random.default_rng(0)
    for path in sorted(source.glob("*/*")):
        image, folder = Image.open(path).convert("RGB"), target / path.parent.name
        folder.mkdir(parents=True, exist_ok=True)
        for index in range(CROPS):
            start = rng.uniform(0, 1 - CROP_SHARE, 2)
            box = np.concatenate([start, start + CROP_SHARE]) * np.tile(image.size, 2)
            image.crop(tuple(box.round())).save(folder / f"{path.stem}-{index}.jpg", quality=90)


def measured(*words: str) -> dict[str, Any]:
    """The wall time and the peak memory of a command, from its start to its end."""
    started = time.monotonic()
    process = subprocess.Popen([*COMMAND, *words], stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, "the command failed"
    seconds = round(time.monotonic() - started)
    return {"seconds": seconds, "peak_memory_gb": round(usage.ru_maxrss * 1024 / 1e9, 2)}


def main(step: str, bar: str, scratch: str, out: str) -> None:
    data = Path(bar) if step == "bar" else Path(scratch) / "tenfold"
    cache, run = f"--cache_dir={scratch}/cache-{data.name}", Path(scratch) / f"audit-{data.name}"
    if step == "tenfold_read":
        write_crops(Path(bar), data)
        record = measured("inspect", str(data), cache)
    else:
        record = measured("audit", str(data), cache, f"--out={run}")
        audit = json.loads((run / "results.json").read_text())
        keys = ("cue", "strength", "interval", "classes", "explained_by")
        found = [{k: f[k] for k in keys} for f in audit["findings"] if f["status"] == "found"]
        record |= {"sample": audit["sample"], "finding": audit["finding"], "found": found}
        record["machine"] = audit["cost"]["machine"]
    results = json.loads(Path(out).read_text()) if Path(out).exists() else {}
    Path(out).write_text(json.dumps(results | {step: record}, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
