"""Measures how a whole DIVINE run grows from 20,000 to 200,000 image files of 64 px.

usage: python scripts/benchmarks/scale.py OUT.json     (about 10 minutes, and 6 GB of scratch disk)
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

COUNTS = (20_000, 200_000)
FLAGS = ("--network=tiny_cnn", "--epochs=1", "--batch_size=128", "--rounds=1", "--methods=divine")


def main(out: str) -> None:
    costs, rng = {}, np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        for label in range(10):
            (root / f"images/{label}").mkdir(parents=True)
        for start, count in zip((0, *COUNTS), COUNTS, strict=False):
            for n in range(start, count):
                pixels = rng.integers(128 + 10 * (n % 10), size=(64, 64, 3), dtype=np.uint8)
                Image.fromarray(pixels).save(root / f"images/{n % 10}/{n}.jpg")
            paths = [
                f"--dataset={root}/images",
                f"--out={root}/{count}",
                f"--cache_dir={root}/cache",
            ]
            command = [sys.executable, str(Path(__file__).parents[1] / "divine_main.py")]
            subprocess.run(
                [*command, *FLAGS, "--nocorruptions", *paths], check=True, stdout=sys.stderr
            )
            costs[count] = json.loads((root / f"{count}/results.json").read_text())["cost"]
    small, large = costs.values()
    growth = {
        "time": large["seconds"]["total"] / small["seconds"]["total"],
        "peak_memory": large["peak_memory_gb"] / small["peak_memory_gb"],
    }
    Path(out).write_text(json.dumps({"growth": growth, "runs": costs}, indent=1) + "\n")
    print(growth)


if __name__ == "__main__":
    main(sys.argv[1])
