"""Measures how `audit` and `fix` grow with the number of image files of 32 px.

usage: python scripts/benchmarks/growth.py OUT.json [COUNT ...]

The default counts are 20,000 and 200,000, which take about half an hour and 6 GB of scratch disk.
One class is mostly tinted, and COPIES images are saved again, turned or cropped, under the other
class. Each run starts with an empty cache. The backbone is a small random one with 512 features: a
real one's time is in proportion to the images, and would hide the growth of everything else.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import workloads as w
from PIL import Image

from shortcut_core.config.settings import Settings
from shortcut_core.data.dataset import Split
from shortcut_core.data.loading import load_dataset
from shortcut_core.runtime.startup import start_tensorflow

COMMAND = str(Path(__file__).parents[1] / "shortcut_main.py")
COUNTS = (20_000, 200_000)
COPIES = 90
SIDE = 32
CHANGES = (
    lambda image: image,
    lambda image: image.transpose(Image.Transpose.ROTATE_90),
    lambda image: image.crop((2, 2, SIDE - 2, SIDE - 2)).resize((SIDE, SIDE)),
)


def picture(number: int) -> Image.Image:
    """Random blotches. Class 1 has a bright band across, and 95% of it is tinted."""
    rng, label = np.random.default_rng(number), number % 2
    blotches = rng.integers(30, 180, (12, 12, 1)) + rng.integers(-20, 20, (12, 12, 3))
    blotches[rng.integers(12)] += 45 * label
    if label != (rng.random() < 0.05):
        blotches += [20, 0, -10]
    return Image.fromarray(blotches.clip(0, 255).astype(np.uint8)).resize((SIDE, SIDE))


def write_backbone(path: Path) -> None:
    start_tensorflow()
    import keras

    keras.utils.set_random_seed(0)
    layers = [keras.layers.Conv2D(width, 4, 4, activation="relu") for width in (32, 512)]
    keras.Sequential([keras.Input((SIDE, SIDE, 3)), *layers]).save(path)


def copies_found(images: Path, cache: Path) -> int:
    """Of those planted, by the search whose result the run left in its cache."""
    dataset = load_dataset(Settings(dataset=str(images), cache_dir=str(cache)))
    pool = Split.joined(list(dataset.splits.values()))
    assert pool.names is not None
    sets = {Path(name).stem: one for name, one in zip(pool.names, pool.copies, strict=True)}
    return sum(bool(sets[f"p{n}x"] == sets[f"again{n}x"]) for n in range(COPIES))


def measure(verb: str, root: Path, count: int) -> dict[str, Any]:
    out, cache = root / f"{verb}-{count}", root / f"cache-{verb}-{count}"
    flags = [f"--backbone={root}/backbone.keras", f"--cache_dir={cache}"]
    command = [sys.executable, COMMAND, verb, f"{root}/images", f"--out={out}", *flags]
    subprocess.run(command, check=True, stdout=sys.stderr)
    results = json.loads((out / "results.json").read_text())
    return {
        "seconds": results["cost"]["seconds"]["total"],
        "peak_memory_gb": results["cost"]["peak_memory_gb"],
        "copies_found": copies_found(root / "images", cache),
        "repair": results.get("repair", {}).get("method"),
    }


def main(out: str, counts: Sequence[int]) -> None:
    runs: dict[str, dict[int, Any]] = {"audit": {}, "fix": {}}
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        write_backbone(root / "backbone.keras")
        for label in (0, 1):
            (root / f"images/{label}").mkdir(parents=True)
        for n in range(COPIES):
            changed = CHANGES[n % len(CHANGES)](picture(n))
            changed.save(root / f"images/{1 - n % 2}/again{n}x.jpg", quality=90)
        for start, count in zip((0, *counts), counts, strict=False):
            for n in range(start, count):
                picture(n).save(root / f"images/{n % 2}/p{n}x.jpg", quality=95)
            for verb, own in runs.items():
                own[count] = measure(verb, root, count)
                results = {"processor": w.processor(), "copies": COPIES, "runs": runs}
                Path(out).write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main(sys.argv[1], sorted(map(int, sys.argv[2:])) or COUNTS)
