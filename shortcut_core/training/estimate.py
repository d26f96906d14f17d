"""Says what a run will take before it starts, and refuses one that cannot fit."""

import time

import psutil
import tensorflow as tf
from tensorflow.python.client import device_lib

from shortcut_core.devices import Devices
from shortcut_core.errors import UserError
from shortcut_core.progress import say

SHARE_OF_PEAK = 0.25
"""A rough share of the matrix-multiply rate that training reaches."""
_LONG_RUN_FLOPS = 1e11


def matmul_rate(side: int = 1024) -> float:
    """The best float32 FLOP/s of a few square products on the default device."""
    matrix, best = tf.ones((side, side)), 0.0
    for _ in range(6):
        start = time.perf_counter()
        tf.matmul(matrix, matrix)[0, 0].numpy()
        best = max(best, 2 * side**3 / (time.perf_counter() - start))
    return best


def free_bytes(devices: Devices) -> float:
    """What each device has. Logical CPUs share the computer's memory."""
    if "GPU" in devices.names[0]:
        return min(
            d.memory_limit for d in device_lib.list_local_devices() if d.device_type == "GPU"
        )
    return psutil.virtual_memory().available / len(devices.names)


def check_memory(
    devices: Devices, flops: float, bytes_a_device: float, advice: str, refuse: bool
) -> None:
    free = free_bytes(devices)
    if refuse and bytes_a_device > free:
        raise UserError(
            f"This run needs about {bytes_a_device / 1e9:.1f} GB on each device, and "
            f"{free / 1e9:.1f} GB is free.\n{advice} --nocheck_memory starts it all the same."
        )
    if flops < _LONG_RUN_FLOPS:
        return
    on_gpu = "GPU" in devices.names[0]
    rate = matmul_rate(4096) * devices.replicas if on_gpu else matmul_rate() * devices.workers
    minutes = flops / (SHARE_OF_PEAK * rate) / 60
    duration = f"{max(1, minutes):.0f} min" if minutes < 120 else f"{minutes / 60:,.0f} h"
    say(
        f"Rough estimate: {duration} of training, and {max(0.1, bytes_a_device / 1e9):.1f} GB "
        "a device besides TensorFlow and the data."
    )
