"""The cores and memory that this process may use, within a container's or a batch job's limits."""

import math
import os
from contextlib import suppress
from pathlib import Path

import psutil

from cfbench.errors import InputError

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP_PATH = Path("/proc/self/cgroup")
# The quota and the period: one file in cgroup v2, then two files in v1.
_CPU_FILES = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
# The limit file, the usage file and memory.stat's key for reclaimable page cache: v2, then v1.
_MEMORY_FILES = [
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
]


def _read_tokens(path: Path) -> list[str]:
    """Return the whitespace-separated tokens of a file, or [] if it cannot be read."""
    try:
        return path.read_text().split()
    except OSError:
        return []


def _list_cgroup_directories(controller: str) -> list[Path]:
    """Return this process's cgroups for `controller` and their ancestors: any may set a limit."""
    directories = []
    for line in _read_tokens(_CGROUP_MEMBERSHIP_PATH) or ["0::/"]:
        controllers, _, cgroup_path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            cgroup = Path(cgroup_path.lstrip("/"))
            directories += [_CGROUP_ROOT / controllers / path for path in (cgroup, *cgroup.parents)]
    return directories


def get_available_cores() -> int:
    """Return the number of cores that the CPU affinity and the cgroup quotas allow."""
    limits = [os.process_cpu_count() or 1]
    for directory in _list_cgroup_directories("cpu"):
        tokens = (token for name in _CPU_FILES for token in _read_tokens(directory / name))
        with suppress(ValueError):  # The files are absent, or the quota is "max".
            quota, period = map(int, tokens)
            if quota > 0:
                limits.append(math.ceil(quota / period))
    return min(limits)


def get_available_memory() -> int:
    """Return the number of bytes that can be allocated now, without swapping, within cgroups."""
    available_bytes = [psutil.virtual_memory().available]
    for directory in _list_cgroup_directories("memory"):
        for limit_file, usage_file, cache_key in _MEMORY_FILES:
            with suppress(ValueError):
                [limit] = map(int, _read_tokens(directory / limit_file))
                stats = _read_tokens(directory / "memory.stat")
                page_cache = int(stats[stats.index(cache_key) + 1]) if cache_key in stats else 0
                usage = sum(map(int, _read_tokens(directory / usage_file)))
                available_bytes.append(limit - usage + page_cache)
    return max(min(available_bytes), 0)


def resolve_job_count(n_jobs: int | None) -> int:
    """Return `n_jobs`, capped at the number of available cores. None means all of them."""
    if n_jobs is not None and n_jobs < 1:
        raise InputError(f"jobs (--jobs) must be >= 1, got {n_jobs}")
    return min(n_jobs or get_available_cores(), get_available_cores())
