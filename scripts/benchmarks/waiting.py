"""How long a first `audit` and `fix` of BAR take, beside PyTorch's pass over the same images.

usage: python scripts/benchmarks/waiting.py BAR_FOLDER OUT.json [PEERS_PYTHON]     (half an hour)

Each first run starts with an empty cache. The peer is timed on a sample, as in speed.py. The fixed
model's head then answers the test images from float32 features too, which is what its export does.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import speed
import workloads as w

COMMAND = str(Path(__file__).parents[1] / "shortcut_main.py")
RUNS = {  # The verb, its cache and its flags.
    "audit": ("audit", "first"),
    "fix": ("fix", "second"),
    "fix again": ("fix", "second", "--max_cost=5"),
}


def timed(bar: str, out: Path, verb: str, cache: str, *flags: str) -> dict[str, Any]:
    """A command's seconds, and the total that each of its messages of the time left implied."""
    words = [verb, bar, f"--out={out}", f"--cache_dir={out.parent / cache}", *flags]
    start, forecasts = time.monotonic(), []
    with subprocess.Popen(
        [sys.executable, COMMAND, *words], stderr=subprocess.PIPE, text=True
    ) as process:
        for line in process.stderr or ():
            now = time.monotonic() - start
            print(f"{now:5.0f} {line}", end="", flush=True)
            if left := re.search(r"has about (\d+) min left", line):
                forecasts.append({"at": now, "total": now + 60 * int(left[1])})
    seconds, results = time.monotonic() - start, json.loads((out / "results.json").read_text())
    settings = json.loads((out / "config.json").read_text())["settings"]
    return {
        "seconds": seconds,
        "forecasts": forecasts,
        "encoder_precision": settings["encoder_precision"],
        "accuracy": {name: m["accuracy"] for name, m in results.get("models", {}).items()},
        "cost": results["cost"],
    }


def float_accuracy(model: Path, images: Path) -> float:
    """Of the exported model, which is in float32 whatever its head was trained on."""
    import shortcut_tools

    answers = shortcut_tools.predict(model, images)
    return sum(Path(one.path).parent.name == one.labels[0] for one in answers) / len(answers)


def main(bar: str, out: str, python: str = sys.executable) -> None:
    bar, count = str(Path(bar).resolve()), len(list(Path(bar).rglob("*.jpg")))
    results: dict[str, Any] = {"processor": w.processor(), "images": count, "runs": {}}
    with tempfile.TemporaryDirectory() as scratch:
        peer = speed.measure(python, "feature_peer.py", "siglip", bar, "float32", f"{scratch}/peer")
        results["peer_seconds"] = count * peer["seconds"]
        for name, words in RUNS.items():
            results["runs"][name] = timed(bar, Path(scratch, name), *words)
            Path(out).write_text(json.dumps(results, indent=1) + "\n")
        model = Path(scratch, "fix/models/fixed")
        results["float32_accuracy"] = float_accuracy(model, Path(bar, "test"))
    Path(out).write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
