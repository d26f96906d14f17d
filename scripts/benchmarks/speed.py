"""Runs the project's steps and their peers in turn on the CPU, and prints the ratios.

usage: python scripts/benchmarks/speed.py OUT.json JPEG_FOLDER [PEERS_PYTHON [WORKLOAD...]]

The peers need torch, timm, transformers, diffusers, onnx, onnxruntime and openvino, in this Python
or in PEERS_PYTHON. It takes about 12 minutes. Workloads that are already in OUT.json and not named
are kept.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import workloads as w

PEERS = {
    "dominance": ("loop", "loop_channels_last", "vmap"),
    "ensemble": ("loop", "loop_channels_last", "vmap"),
    "sampling": ("diffusers", "diffusers_channels_last"),
}
FLOAT_PEERS = ("float32", "float32, 2 workers")
OTHER_RUNTIMES = {"siglip": ("int8", "onnxruntime int8", "openvino")}
VERSIONS = """
import json, sys, importlib.metadata as m
print(json.dumps({name: m.version(name) for name in sys.argv[1:]}))
"""


def measure(python: str, script: str, *arguments: str) -> dict[str, Any]:
    """Each side gets a process of its own, with its default of one thread a core."""
    command = [python, script, *arguments]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=True, cwd=Path(__file__).parent)
    return json.loads(done.stdout.splitlines()[-1])


def steps(workload: str, python: str) -> dict[str, Any]:
    ours = measure(sys.executable, "ours.py", workload)
    peers = {name: measure(python, "peers.py", workload, name) for name in PEERS[workload]}
    if any(peer["weights"] != ours["weights"] for peer in peers.values()):
        sys.exit(f"The two sides' networks differ for {workload}.")
    return {"ours": ours, "peers": peers}


def features(backbone: str, folder: str, python: str) -> dict[str, Any]:
    """Each side's time, and the least cosine of its features with those of PyTorch in float32."""
    with tempfile.TemporaryDirectory() as scratch:
        path = f"{scratch}/features.npy"
        sides = {"ours": measure(sys.executable, "feature_ours.py", backbone, folder, path)}
        rows = {"ours": np.load(path)}
        for name in (*FLOAT_PEERS, *OTHER_RUNTIMES.get(backbone, ())):
            sides[name] = measure(python, "feature_peer.py", backbone, folder, name, path)
            rows[name] = np.load(path)
    units = {name: own / np.linalg.norm(own, axis=1, keepdims=True) for name, own in rows.items()}
    for name, side in sides.items():
        side["least_cosine"] = float((units[name] * units["float32"]).sum(1).min())
    ours, peers = sides.pop("ours"), {name: sides.pop(name) for name in FLOAT_PEERS}
    return {"ours": ours, "peers": peers, "other_runtimes": sides}


def main(out: str, folder: str, python: str = sys.executable, *workloads: str) -> None:
    results = json.loads(Path(out).read_text()) if Path(out).exists() else {}
    results["versions"] = measure(sys.executable, "-c", VERSIONS, "tensorflow")
    results["versions"] |= measure(
        python, "-c", VERSIONS, "torch", "diffusers", "timm", "transformers"
    )
    for workload in workloads or (*PEERS, *w.PHOTOGRAPHS):
        if workload in PEERS:
            found = steps(workload, python)
        else:
            found = features(workload, str(Path(folder).resolve()), python)
        ours, peers = found["ours"], found["peers"]
        fastest = min(peers, key=lambda name: peers[name]["seconds"])
        ratio = peers[fastest]["seconds"] / ours["seconds"]
        share = ours["flops"] / ours["seconds"] / ours["peak"]
        results[workload] = found | {
            "ratio": ratio,
            "share_of_peak": share,
            "processor": w.processor(),
        }
        print(
            f"{workload}: {1000 * ours['seconds']:.1f} ms, {ratio:.2f} times as fast as {fastest}, "
            f"at {share:.0%} of peak",
            flush=True,
        )
        Path(out).write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
