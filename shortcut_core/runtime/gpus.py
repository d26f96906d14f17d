"""Asks NVIDIA's driver about this computer's GPUs, whether or not TensorFlow can use them."""

import math
import shutil
import subprocess
from functools import cache

import tensorflow as tf

from shortcut_core.base.progress import say
from shortcut_core.runtime.devices import Devices


@cache
def nvidia_cards() -> list[tuple[str, float]]:
    """Returns each GPU's name and bytes of memory, or an empty list if there is no driver."""
    if shutil.which("nvidia-smi") is None:
        return []
    query = ["nvidia-smi", "--query-gpu=name,memory.total", "--format=csv,noheader,nounits"]
    try:
        lines = subprocess.run(query, capture_output=True, text=True, timeout=20, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    cards = [line.rpartition(", ") for line in lines.splitlines() if line.strip()]
    # A card that shares the computer's memory reports none of its own.
    return [(name, 2**20 * int(mib) if mib.isdecimal() else math.inf) for name, _, mib in cards]


def _visible_names() -> list[str]:
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    return [detail.get("device_name", "GPU") for detail in details]


def gpu_memory_bytes() -> float:
    """Returns the memory of the smallest GPU in use, or infinity if it is unknown."""
    used = _visible_names()
    return min((memory for name, memory in nvidia_cards() if name in used), default=math.inf)


def say_devices(devices: Devices, asked_for: str) -> None:
    """Prints the devices in use, and warns of a GPU that TensorFlow cannot use."""
    on_gpu = "GPU" in devices.names[0]
    kinds = f" ({', '.join(sorted(set(_visible_names())))})" if on_gpu else ""
    workers = f" on each of {devices.workers} workers" if devices.workers > 1 else ""
    compiler = ", with XLA" if devices.xla else ""
    names = ", ".join(name.lstrip("/") for name in devices.names)
    say(f"Devices: {names}{kinds}{workers}, in {devices.precision}{compiler}.")
    if not on_gpu and not asked_for and (cards := nvidia_cards()):
        say(
            f"This computer has an {cards[0][0]}, which TensorFlow cannot use. Check "
            "CUDA_VISIBLE_DEVICES, and install CUDA's libraries: pip install -e '.[gpu]'"
        )
