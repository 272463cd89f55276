"""How many CPUs this process may really use."""

import os
from contextlib import suppress
from pathlib import Path

_QUOTA_FILES = [["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]]  # cgroup v2, v1


def usable_cpus(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The machine's count, narrowed by the affinity mask and by a container's quota."""
    count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    for names in _QUOTA_FILES:
        with suppress(OSError, ValueError):  # no such cgroup, or a quota of "max"
            quota, period = map(int, " ".join((cgroup / it).read_text() for it in names).split())
            if quota > 0:
                count = min(count, max(1, quota // period))
    return count
