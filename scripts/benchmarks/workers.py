"""Runs `fix` in one worker process, in two, and in two of which one is killed, and compares them.

usage: python scripts/benchmarks/workers.py IMAGE_FOLDER OUT.json [FLAG...]

Each of the three has an empty cache, which its workers share. The kill comes once a third of the
features are stored, and both workers are then started again.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import diskcache
import numpy as np
import workloads as w

from shortcut_core.encoders.feature_store import FeatureStore

COMMAND = str(Path(__file__).parents[1] / "shortcut_main.py")


def start(words: list[str], folder: Path, count: int) -> list[subprocess.Popen[bytes]]:
    command = [sys.executable, COMMAND, "fix", *words, f"--out={folder}/run"]
    command.append(f"--cache_dir={folder}")
    if count == 1:
        return [subprocess.Popen(command, stdout=sys.stderr)]
    with socket.create_server(("localhost", 0)) as a, socket.create_server(("localhost", 0)) as b:
        cluster = {"worker": [f"localhost:{server.getsockname()[1]}" for server in (a, b)]}
    configs = [{"cluster": cluster, "task": {"type": "worker", "index": n}} for n in range(count)]
    return [
        subprocess.Popen(
            [*command, "--strategy=multi_worker"],
            stdout=sys.stderr,
            env=os.environ | {"TF_CONFIG": json.dumps(config)},
        )
        for config in configs
    ]


def finish(workers: list[subprocess.Popen[bytes]]) -> None:
    statuses = [worker.wait() for worker in workers]
    if any(statuses):
        sys.exit("A worker failed.")


def features(folder: Path) -> dict[bytes, np.ndarray]:
    """The pooled features in a cache."""
    if not (folder / "features").exists():
        return {}
    with diskcache.Cache(folder / "features") as cache:
        keys = list(cache.iterkeys())
    found = FeatureStore(folder / "features").read(keys)
    return {key: rows for key, rows in found.items() if rows.dtype == np.float32}


def compare(folder: Path, reference: Path) -> dict[str, Any]:
    ours, theirs = features(folder), features(reference)
    models = [
        json.loads((f / "run/results.json").read_text())["models"] for f in (folder, reference)
    ]
    return {
        "vectors": len(ours),
        "vectors_missing": len(theirs.keys() - ours.keys()),
        "largest_difference": max(
            float(np.abs(ours[k] - theirs[k]).max()) for k in ours.keys() & theirs.keys()
        ),
        "accuracy": {name: [own[name]["accuracy"] for own in models] for name in models[0]},
        "same_proof": all(
            models[0][name]["reliance"] == models[1][name]["reliance"] for name in models[0]
        ),
    }


def main(images: str, out: str, *flags: str) -> None:
    words = [images, *flags]
    with tempfile.TemporaryDirectory() as scratch:
        one, two, killed = (Path(scratch, name) for name in ("one", "two", "killed"))
        finish(start(words, one, 1))
        finish(start(words, two, 2))
        chief, other = start(words, killed, 2)
        while len(features(killed)) < len(features(one)) / 3 and other.poll() is None:
            time.sleep(1)
        other.kill()
        if chief.wait() == 0:
            sys.exit("The run ended before a worker could be killed.")
        kept = len(features(killed))
        finish(start(words, killed, 2))
        results = {
            "processor": w.processor(),
            "flags": flags,
            "two": compare(two, one),
            "killed": compare(killed, one) | {"vectors_kept": kept},
        }
    Path(out).write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
