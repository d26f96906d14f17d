"""What the speed benchmark runs, and how it is timed. Both sides import this."""

import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path

MEMBERS = 100
BATCH = 64  # The ensemble's is half real and half synthetic.
SHAPE = (32, 32, 3)
CLASSES = 3
DIGITS = (28, 28, 1)
DDIM_STEPS = 15
GAMMA = 5.0
SECONDS = 3.0
PHOTO_SIDE = 224
# An image's operations. Each of DINOv2's 12 blocks takes 257 tokens of width 384.
FLOPS = {"resnet18": 2 * 1.814e9, "dinov2_small": 2 * 12 * 257 * 384 * (12 * 384 + 2 * 257)}
PHOTOGRAPHS = {"resnet18": 384, "dinov2_small": 128}


def photographs(folder: str, backbone: str) -> list[Path]:
    """The JPEG files that a backbone is timed on."""
    return sorted(Path(folder).rglob("*.jpg"))[: PHOTOGRAPHS[backbone]]


def report(step: Callable[[], object], **more: float) -> None:
    """Prints the first call's time, and the median of those in the next few seconds, as JSON."""
    times: list[float] = []
    while len(times) < 7 or sum(times[2:]) < SECONDS:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    print(json.dumps({"first": times[0], "seconds": statistics.median(times[2:]), **more}))
