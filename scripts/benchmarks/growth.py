"""Measures how `audit` and `fix` grow with the number of image files of 32 px.

usage: python scripts/benchmarks/growth.py FOLDER OUT.json [--verbs=VERB,...] [--counts=COUNT,...]

The images are written to FOLDER, unless they are there already. The default counts take about an
hour and 35 GB of disk. The commands run at once, on a core each. OUT.json keeps its other verbs.
One class is mostly tinted, and COPIES images are saved again, turned or cropped, under the other
class. Each run starts with an empty cache. The backbone is a small random one with 512 features: a
real one's time is in proportion to the images, and would hide the growth of everything else.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import workloads as w
from PIL import Image

from shortcut_core.base import files
from shortcut_core.config.settings import Settings
from shortcut_core.data.dataset import Split
from shortcut_core.data.loading import load_dataset
from shortcut_core.runtime.startup import start_tensorflow

COMMAND = str(Path(__file__).parents[1] / "shortcut_main.py")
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


def write_images(folder: Path, count: int) -> None:
    with files.atomic_write(folder) as scratch:
        for label in (0, 1):
            (scratch / str(label)).mkdir(parents=True)
        for n in range(COPIES):
            changed = CHANGES[n % len(CHANGES)](picture(n))
            changed.save(scratch / f"{1 - n % 2}/again{n}x.jpg", quality=90)
        for n in range(count):
            picture(n).save(scratch / f"{n % 2}/p{n}x.jpg", quality=95)


def write_backbone(path: Path) -> None:
    start_tensorflow()
    import keras

    keras.utils.set_random_seed(0)
    layers = [keras.layers.Conv2D(width, 4, 4, activation="relu") for width in (32, 512)]
    keras.Sequential([keras.Input((SIDE, SIDE, 3)), *layers]).save(path)


def copies_found(settings: Settings) -> int:
    """Of those planted, by the search whose result the run left in its cache."""
    dataset = load_dataset(settings)
    pool = Split.joined(list(dataset.splits.values()))
    assert pool.names is not None
    sets = {Path(name).stem: one for name, one in zip(pool.names, pool.copies, strict=True)}
    return sum(bool(sets[f"p{n}x"] == sets[f"again{n}x"]) for n in range(COPIES))


def measure(images: Path, backbone: Path, verb: str, core: int) -> dict[str, Any]:
    os.sched_setaffinity(0, {core})  # Of this thread, from which the command inherits it.
    with tempfile.TemporaryDirectory(dir=images.parent) as scratch:
        out, cache = Path(scratch, "run"), Path(scratch, "cache")
        given: dict[str, Any] = {
            "backbone": str(backbone),
            "image_size": SIDE,
            "cache_dir": str(cache),
        }
        flags = [f"--out={out}", *(f"--{name}={value}" for name, value in given.items())]
        subprocess.run([sys.executable, COMMAND, verb, images, *flags], check=True)
        results = json.loads((out / "results.json").read_text())
        return {
            "seconds": results["cost"]["seconds"]["total"],
            "peak_memory_gb": results["cost"]["peak_memory_gb"],
            "copies_found": copies_found(Settings(dataset=str(images), **given)),
            "repair": results.get("repair", {}).get("method"),
        }


def main(folder: Path, out: Path, verbs: Sequence[str], counts: Sequence[int]) -> None:
    runs: dict[str, dict[str, Any]] = files.read_json(out)["runs"] if out.exists() else {}
    runs |= {verb: {} for verb in verbs}
    folder.mkdir(parents=True, exist_ok=True)
    write_backbone(backbone := folder / "backbone.keras")
    for count in counts:
        if not (images := folder / str(count)).is_dir():
            write_images(images, count)
        with ThreadPoolExecutor(len(verbs)) as pool:
            cores = itertools.cycle(sorted(os.sched_getaffinity(0)))
            measured = pool.map(partial(measure, images, backbone), verbs, cores)
            for verb, run in zip(verbs, measured, strict=True):
                runs[verb][str(count)] = run
        files.write_json(out, {"processor": w.processor(), "copies": COPIES, "runs": runs})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--verbs", default="audit,fix")
    parser.add_argument("--counts", default="200000,1000000")
    args = parser.parse_args()
    main(args.folder, args.out, args.verbs.split(","), sorted(map(int, args.counts.split(","))))
