"""Runs every path on this computer's GPUs and on its CPU, and compares the figures.

usage: python scripts/benchmarks/gpu_check.py OUT.json [DEVICES [PATH...]]     (about 10 minutes)

DEVICES is as for --devices, and is GPU 0 by default; give 0,1 to check two together. It needs the
cv, demo and hub extras, and downloads the three backbones. The exit status is 1 if a path fails.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from shortcut_core.encoders.backbone_names import BACKBONES
from shortcut_tools.registry import all_methods

SCRIPTS = Path(__file__).parents[1]
TOLERANCE = 0.1
"""On accuracy. Short runs in bfloat16 drift from those in float32 by a few points."""
DIGITS = "colored_digits --preset=smoke --evaluate_on=validation"
PATHS = {
    "methods": "shortcut train color_dsprites --groups=color --preset=smoke "
    f"--evaluate_on=validation --epochs=6 --methods={','.join(all_methods())}",
    "divine": f"divine --dataset={DIGITS} --epochs=6 --network=mnist_cnn "
    "--methods=divine,divine_plus",
    "diffdiv": "diffdiv --preset=smoke --conditions=ood,diffusion,blind --min_steps=150",
    "fix": f"shortcut fix {DIGITS} --epochs=6",
    **{name: f"shortcut train {DIGITS} --backbone={name} --image_size=56" for name in BACKBONES},
    "finetune": f"shortcut train {DIGITS} --backbone=resnet18 --image_size=56 --finetune "
    "--backbone_rate=0.02",
}


def run(line: str, devices: str) -> dict[str, Any]:
    """Each model's validation accuracy, or the end of the command's messages if it fails."""
    command, *words = line.split()
    with tempfile.TemporaryDirectory() as folder:
        words += [f"--devices={devices}", f"--out={folder}/run", f"--cache_dir={folder}/cache"]
        start = time.monotonic()
        done = subprocess.run(
            [sys.executable, SCRIPTS / f"{command}_main.py", *words], capture_output=True, text=True
        )
        if done.returncode:
            return {"error": done.stderr[-2000:]}
        results = json.loads(Path(folder, "run/results.json").read_text())
    return {
        "seconds": time.monotonic() - start,
        "devices": done.stderr.partition("Devices: ")[2].partition("\n")[0],
        "ran_without_xla": "XLA cannot compile" in done.stderr,
        "accuracy": {name: m["validation_accuracy"] for name, m in results["models"].items()},
    }


def compare(line: str, devices: str) -> dict[str, Any]:
    """One path on both, with the largest gap between their accuracies."""
    cpu, tried = run(line, "cpu"), run(line, devices)
    found = {"command": line, "cpu": cpu, "tried": tried, "passed": False}
    if "error" in cpu or "error" in tried:
        return found
    gap = max(abs(tried["accuracy"][name] - value) for name, value in cpu["accuracy"].items())
    return found | {"largest_gap": gap, "passed": gap <= TOLERANCE}


def main(out: str, devices: str = "0", *names: str) -> None:
    paths = {}
    for name in names or PATHS:
        paths[name] = found = compare(PATHS[name], devices)
        error = found["tried"].get("error") or found["cpu"].get("error")
        detail = error.strip().splitlines()[-1] if error else f"gap {found['largest_gap']:.3f}"
        print(f"{name}: {'passed' if found['passed'] else 'FAILED'}; {detail}", flush=True)
        Path(out).write_text(json.dumps({"devices": devices, "paths": paths}, indent=1) + "\n")
    sys.exit(0 if all(found["passed"] for found in paths.values()) else 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
