"""Runs the project's steps and their peers in turn on the CPU, and prints the ratios.

usage: python scripts/benchmarks/speed.py OUT.json     (needs torch and diffusers; about 3 minutes)
"""

import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

PEERS = {
    "dominance": ("loop", "loop_channels_last", "vmap"),
    "ensemble": ("loop", "loop_channels_last", "vmap"),
    "sampling": ("diffusers", "diffusers_channels_last"),
}


def measure(script: str, *arguments: str) -> dict[str, Any]:
    """Each side gets a process of its own, with its default of one thread a core."""
    command = [sys.executable, str(Path(__file__).with_name(script)), *arguments]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main(out: str) -> None:
    results: dict[str, Any] = {
        "versions": {n: version(n) for n in ("tensorflow", "torch", "diffusers")}
    }
    for workload, variants in PEERS.items():
        ours = measure("ours.py", workload)
        peers = {variant: measure("peers.py", workload, variant) for variant in variants}
        if any(peer["weights"] != ours["weights"] for peer in peers.values()):
            sys.exit(f"The two sides' networks differ for {workload}.")
        fastest = min(peers, key=lambda name: peers[name]["seconds"])
        ratio = peers[fastest]["seconds"] / ours["seconds"]
        share = ours["flops"] / ours["seconds"] / ours["peak"]
        results[workload] = {"ours": ours, "peers": peers, "ratio": ratio, "share_of_peak": share}
        print(
            f"{workload}: {1000 * ours['seconds']:.1f} ms (first {ours['first']:.1f} s), "
            f"{ratio:.2f} times as fast as {fastest}, at {share:.0%} of peak",
            flush=True,
        )
    Path(out).write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
