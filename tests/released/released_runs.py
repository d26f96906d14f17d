"""Small runs of both commands. As a script it writes them with whichever release is on the path.

usage: python released_runs.py
"""

import contextlib
import json
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

RUNS = {
    "divine": {
        "preset": "smoke",
        "methods": "divine,jacobian,random,ensemble,divine_plus",
        "ensemble_size": 2,
        "rounds": 2,
        "corruption_images": 4,
        "strategy": "single",
    },
    "diffdiv": {
        "preset": "smoke",
        "cues": "label,light",
        "conditions": "ood,diffusion,blind",
        "min_steps": 12,
        "strategy": "single",
    },
}
INTERRUPTED = {
    "preset": "smoke",
    "methods": "baseline",
    "rounds": 1,
    "corruptions": False,
    "epochs": 4,
    "checkpoint_seconds": 0,
    "strategy": "single",
}
MANIFEST = "images/list.csv"


def write_images():
    """Two classes that differ in the row of a bar, each in two kinds of light."""
    rng = np.random.default_rng(0)
    Path("images").mkdir()
    lines = ["path,label,light"]
    for number in range(160):
        label, light = number % 2, number // 2 % 2
        pixels = rng.integers(0, 40, (16, 16, 3), np.uint8) + np.uint8(90 * light)
        pixels[3 + 6 * label : 6 + 6 * label] += 120
        Image.fromarray(pixels).save(f"images/{number}.png")
        lines.append(f"{number}.png,{('high', 'low')[label]},{('dim', 'bright')[light]}")
    Path(MANIFEST).write_text("\n".join(lines))


def main():
    import diffdiv_tf
    import divine_tf

    write_images()
    folders = {
        "divine": divine_tf.train(MANIFEST, **RUNS["divine"]).folder,
        "diffdiv": diffdiv_tf.train(MANIFEST, **RUNS["diffdiv"]).folder,
        "unbroken": divine_tf.train(MANIFEST, **INTERRUPTED, out="unbroken").folder,
    }
    stop_at_step_six = mock.patch(
        "shortcut_core.training.loop.math", **{"isfinite.side_effect": [*[True] * 5, SystemExit]}
    )
    with stop_at_step_six, contextlib.suppress(SystemExit):
        divine_tf.train(MANIFEST, **INTERRUPTED, out="interrupted")
    Path("folders.json").write_text(json.dumps({k: str(path) for k, path in folders.items()}))


if __name__ == "__main__":
    main()
