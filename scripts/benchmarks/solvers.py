"""Measures how close each solver's samples, with few steps, are to DDIM's with 1,000 steps.

usage: python scripts/benchmarks/solvers.py OUT.json RUN...     (about a minute a run)

Each RUN is a folder of `diffdiv` with the diffusion condition, whose chosen denoiser is used.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

from shortcut_core.runtime.startup import start_tensorflow

IMAGES = 64
STEPS = {"ddim": (10, 16, 20, 30, 50), "multistep": (5, 8, 10, 15, 25)}


def distances(run: Path) -> dict[str, Any]:
    """The mean over images of the root mean square difference, in levels of 255."""
    from diffdiv_tf import DiffDivSettings
    from diffdiv_tf.diffusion import SNAPSHOT, TIME_STEPS, diffusion_shape
    from diffdiv_tf.sampling import image_drawer
    from diffdiv_tf.unet import build_unet
    from shortcut_core.runtime.devices import open_devices
    from shortcut_core.training.checkpoints import load_variables

    settings = DiffDivSettings(**json.loads((run / "config.json").read_text())["settings"])
    results = json.loads((run / "results.json").read_text())
    chosen = results["seeds"][0]["fidelity"]["chosen"]
    model = build_unet(
        diffusion_shape(tuple(results["data"]["image_shape"]), settings), settings.unet
    )
    snapshot = next(run.glob(f"stages/diffusion_to_step_{chosen}-*/{SNAPSHOT}"))
    load_variables(snapshot, model.weights)

    def draw(solver: str, steps: int) -> np.ndarray:
        drawer = image_drawer(model, open_devices(settings), steps, solver)
        return drawer(0, np.arange(IMAGES)).astype(float)

    exact = draw("ddim", TIME_STEPS)
    found: dict[str, Any] = {"fidelity": chosen}
    for solver, counts in STEPS.items():
        squares = {steps: np.square(draw(solver, steps) - exact) for steps in counts}
        found[solver] = {n: float(np.sqrt(s.mean((1, 2, 3))).mean()) for n, s in squares.items()}
    return {Path(settings.dataset).name: found}


def main(out: str, *runs: str) -> None:
    start_tensorflow()
    results = {name: found for run in runs for name, found in distances(Path(run)).items()}
    Path(out).write_text(json.dumps(results, indent=1) + "\n")
    print(results)


if __name__ == "__main__":
    main(*sys.argv[1:])
