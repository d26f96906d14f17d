"""Measures a run's peak memory, and describes the hardware."""

import platform
import sys
from collections.abc import Sequence

import psutil

from shortcut_core.base.resources import usable_cores


def peak_memory_gb() -> float:
    """The most memory that this process has held."""
    if sys.platform == "win32":
        return float(psutil.Process().memory_info().peak_wset / 1e9)
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def describe_machine(devices: Sequence[str], workers: int) -> dict[str, object]:
    """The `machine` of results.json."""
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cores": usable_cores(),
        "devices": list(devices),
        "workers": workers,
    }
