"""How long the default commands take beside one another, and their peak memory.

usage: python scripts/benchmarks/waiting.py DATA OUT.json     (20 minutes to an hour on 2 cores)

DATA has the folders train and test, as BAR has. `train`, `fix` and `audit` each start with an empty
cache. `audit` is stopped at its first verdict, if it gives an early one. It is then timed again
with the converted SigLIP and the captions' features, which are made only once, in the cache.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import workloads as w

COMMAND = str(Path(__file__).parents[1] / "shortcut_main.py")
_TIMED_IMAGES = 96


def timed(*words: object, stop_at: str | None = None) -> dict[str, Any]:
    """A command's time and memory, and the total that each message of the time left implied."""
    start, forecasts, is_stopped = time.monotonic(), [], False
    command = [sys.executable, COMMAND, *map(str, words)]
    process = subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )
    for line in process.stderr or ():
        now = time.monotonic() - start
        print(f"{now:5.0f} {line}", end="", flush=True)
        if left := re.search(r"has about (\d+) min left", line):
            forecasts.append({"at": now, "total": now + 60 * int(left[1])})
        if stop_at and stop_at in line:
            is_stopped = True
            process.kill()
    _, status, usage = os.wait4(process.pid, 0)
    if status and not is_stopped:
        raise SystemExit(f"This failed: {' '.join(command)}")
    return {
        "seconds": time.monotonic() - start,
        "peak_memory_gb": usage.ru_maxrss * 1024 / 1e9,
        "forecasts": forecasts,
        "stopped_early": is_stopped,
    }


def prepare_cache(data: Path, cache: Path) -> float:
    """Encodes the captions, and returns the seconds that SigLIP in int8 takes for one file."""
    from shortcut_core.runtime.startup import start_tensorflow

    start_tensorflow()
    from shortcut_core.config.settings import Settings
    from shortcut_core.data.images.reading import read_image
    from shortcut_core.encoders.backbones import open_backbone
    from shortcut_core.encoders.features import Encoder
    from shortcut_core.encoders.phrasebook import Phrasebook
    from shortcut_core.runtime.devices import open_devices

    shape = (w.PHOTO_SIDE, w.PHOTO_SIDE, 3)
    encoder = Encoder(open_backbone("siglip", shape), open_devices(Settings()), cache, in_int8=True)
    Phrasebook(encoder, ["first", "second"]).probabilities(np.zeros((4, *shape), np.uint8))
    paths, start = image_files(data)[:_TIMED_IMAGES], time.monotonic()
    encoder.pooled(np.stack([read_image(path, shape) for path in paths]), cache=False)
    return (time.monotonic() - start) / len(paths)


def image_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix in (".jpg", ".png"))


def main(folder: str, out: str) -> None:
    data, runs = Path(folder).resolve(), dict[str, dict[str, Any]]()
    results: dict[str, Any] = {"processor": w.processor(), "runs": runs}

    def record(name: str, images: Path, run: dict[str, Any]) -> None:
        runs[name] = run | {"images": len(image_files(images))}
        Path(out).write_text(json.dumps(results, indent=1) + "\n")

    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        for name, verb, *flags in (
            ("fix", "fix"),
            ("fix again", "fix", "--max_cost=5"),
            ("train", "train"),
        ):
            places = f"--out={root / name}", f"--cache_dir={root / f'{verb} cache'}"
            run = timed(verb, data, *places, *flags)
            models = json.loads((root / name / "results.json").read_text())["models"]
            record(name, data, run | {"accuracy": {k: m["accuracy"] for k, m in models.items()}})
        record(
            "predict",
            data / "test",
            timed("predict", f"--model={root}/fix/models/fixed", data / "test"),
        )
        if (root / "fix cache/int8").is_dir():
            shutil.copytree(root / "fix cache/int8", root / "prepared audit cache/int8")
        results["int8_seconds_per_image"] = prepare_cache(data, root / "prepared audit cache")
        for name in ("audit", "prepared audit"):
            places = f"--out={root / name}", f"--cache_dir={root / f'{name} cache'}"
            record(name, data, timed("audit", data, *places, stop_at="First verdict"))
            if not runs[name]["stopped_early"]:
                break


if __name__ == "__main__":
    main(*sys.argv[1:])
