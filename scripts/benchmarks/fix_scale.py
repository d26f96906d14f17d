"""Measures how `shortcut fix` grows from 20,000 to 200,000 photographs.

usage: python scripts/benchmarks/fix_scale.py PHOTO_FOLDER SCRATCH OUT.json     (about 10 minutes)

The photographs are random crops of those in PHOTO_FOLDER's class folders, and 95% of the first
class's have a border. A small random network with 512 features stands in for a backbone.
"""

import json
import sys
from pathlib import Path

import numpy as np
from audit_scale import measured
from PIL import Image

from shortcut_core.runtime.startup import start_tensorflow
from shortcut_tools.benchmark.artefacts import border

COUNTS = (20_000, 200_000)
SIDE = 64
_SOURCE_SIDE = 3 * SIDE


def write_backbone(path: Path) -> None:
    start_tensorflow()
    import keras

    keras.utils.set_random_seed(0)
    sizes = ((32, 4), (64, 2), (512, 2))
    body = [keras.layers.Conv2D(width, size, size, activation="relu") for width, size in sizes]
    keras.Sequential([keras.Input((SIDE, SIDE, 3)), *body]).save(path)


def write_crops(source: Path, target: Path, numbers: range) -> None:
    paths, rng = sorted(source.glob("*/*")), np.random.default_rng(numbers.start)
    for index, path in enumerate(paths):
        image = Image.open(path).convert("RGB").resize((_SOURCE_SIDE, _SOURCE_SIDE))
        folder = target / path.parent.name
        folder.mkdir(parents=True, exist_ok=True)
        for number in numbers[index :: len(paths)]:
            left, top = rng.integers(_SOURCE_SIDE - SIDE, size=2).tolist()
            crop = image.crop((left, top, left + SIDE, top + SIDE))
            if path.parent == paths[0].parent and rng.random() < 0.95:
                crop = border(crop, rng)
            crop.save(folder / f"{number}.jpg")


def main(photos: str, scratch: str, out: str) -> None:
    root, runs = Path(scratch), {}
    root.mkdir(parents=True)
    write_backbone(root / "backbone.keras")
    for start, count in zip((0, *COUNTS), COUNTS, strict=False):
        write_crops(Path(photos), root / "images", range(start, count))
        flags = [f"--backbone={root}/backbone.keras", "--input_range=unit"]
        flags += [f"--out={root}/{count}", f"--cache_dir={root}/cache-{count}"]
        runs[count] = measured("fix", f"{root}/images", *flags)
        results = json.loads((root / f"{count}/results.json").read_text())
        runs[count] |= {key: results["repair"][key] for key in ("approach", "removed")}
        runs[count] |= {"cost": results["cost"]}
    small, large = runs.values()
    growth = large["seconds"] / small["seconds"]
    Path(out).write_text(json.dumps({"time_growth": growth, "runs": runs}, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
