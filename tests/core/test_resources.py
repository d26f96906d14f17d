"""The limits that a container or a scheduler puts on a process."""

import os
import sys

import pytest

from helpers import python
from shortcut_core.base import resources

VERSIONS = {
    "0::/jobs/mine": ("", "memory.max", "anon", "max"),
    "3:cpu:/\n2:memory:/jobs/mine": ("memory", "memory.limit_in_bytes", "total_rss", 2**62),
}


@pytest.mark.parametrize("membership", VERSIONS)
def test_free_memory_is_the_room_under_the_tightest_limit(membership, tmp_path, monkeypatch):
    controller, limit_file, used, unlimited = VERSIONS[membership]
    (tmp_path / "cgroup").write_text(membership)
    for group, limit in (("jobs/mine", unlimited), ("jobs", 5000), ("", 9000)):
        (folder := tmp_path / controller / group).mkdir(parents=True, exist_ok=True)
        (folder / limit_file).write_text(f"{limit}\n")
        (folder / "memory.stat").write_text(f"cache 3000\n{used} 1200\n")
    monkeypatch.setattr(resources, "_OWN_GROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(resources, "_GROUPS", tmp_path)
    assert resources.free_memory() == 3800


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's CPU affinity")
def test_the_cores_follow_the_affinity():
    program = (
        f"import os; os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])\n"
        "from shortcut_core.base.resources import usable_cores; print(usable_cores())"
    )
    assert python("-c", program).stdout == "1\n"
