"""The limits of this process's Linux control groups, including their ancestors'."""

import math
from collections.abc import Iterator
from pathlib import Path

MEMBERSHIP_PATH = Path("/proc/self/cgroup")
MOUNT_DIRECTORY = Path("/sys/fs/cgroup")


def _iterate_directories(controller: str) -> Iterator[Path]:
    """Yield the directory of each version 1 or 2 group that limits this process."""
    if not MEMBERSHIP_PATH.exists():
        return
    for line in MEMBERSHIP_PATH.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root = MOUNT_DIRECTORY / controller if controllers else MOUNT_DIRECTORY
            group = Path(path.lstrip("/"))
            yield from (root / ancestor for ancestor in (group, *group.parents))


def _read_numbers(directory: Path, *names: str) -> list[int]:
    """Return the numbers in those files that exist. "max" and -1 mean no limit."""
    texts = [path.read_text() for name in names if (path := directory / name).exists()]
    return [int(word) for text in texts for word in text.split() if word.isdecimal()]


def get_cgroup_memory_limits() -> list[int]:
    """Return each memory limit, in bytes."""
    return [
        limit
        for directory in _iterate_directories("memory")
        for limit in _read_numbers(directory, "memory.max", "memory.limit_in_bytes")
    ]


def get_cgroup_cpu_limits() -> list[int]:
    """Return each CPU quota, in cores, rounded up."""
    quotas_and_periods = (
        _read_numbers(directory, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        for directory in _iterate_directories("cpu")
    )
    return [math.ceil(pair[0] / pair[1]) for pair in quotas_and_periods if len(pair) == 2]
