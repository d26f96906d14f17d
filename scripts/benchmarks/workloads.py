"""What the speed benchmark runs, and how it is timed. Both sides import this."""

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
# An image's operations. A transformer has 12 blocks, of 257 tokens by 384 or 196 by 768.
FLOPS = {
    "resnet18": 2 * 1.814e9,
    "dinov2_small": 2 * 12 * 257 * 384 * (12 * 384 + 2 * 257),
    "siglip": 2 * 12 * 196 * 768 * (12 * 768 + 2 * 196),
}
PHOTOGRAPHS = {"resnet18": 192, "dinov2_small": 96, "siglip": 48}


def photographs(folder: str, backbone: str) -> list[Path]:
    """The JPEG files that a backbone is timed on."""
    return sorted(Path(folder).rglob("*.jpg"))[: PHOTOGRAPHS[backbone]]


def processor() -> str:
    """Its name, and the widest of its instructions that matter here. Only Linux tells them."""
    text = Path("/proc/cpuinfo").read_text()
    name = text.partition("model name")[2].partition(":")[2].partition("\n")[0].strip()
    instructions = [flag for flag in ("amx_int8", "avx512_vnni", "avx512f", "avx2") if flag in text]
    return ", ".join([name, *instructions[:1]])


def timed(step: Callable[[], object]) -> dict[str, float]:
    """The first call's time, and the median of those in the next few seconds."""
    times: list[float] = []
    while len(times) < 7 or sum(times[2:]) < SECONDS:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return {"first": times[0], "seconds": statistics.median(times[2:])}
