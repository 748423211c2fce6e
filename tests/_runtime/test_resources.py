"""Detection of the available cores and memory."""

import os
from pathlib import Path

import pytest

from cfbench._runtime import resources


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/slurm/job/step",
            {
                "slurm/job/step/cpu.max": "max 100000",
                "slurm/job/step/memory.max": "max",
                "slurm/job/cpu.max": "250000 100000",
                "slurm/job/memory.max": "1000",
                "slurm/job/memory.current": "700",
                "slurm/job/memory.stat": "anon 600\ninactive_file 100",
            },
        ),
        (
            "4:cpu,cpuacct:/docker/a\n3:memory:/docker/a\n1:name=systemd:/",
            {
                "cpu,cpuacct/docker/a/cpu.cfs_quota_us": "-1",
                "cpu,cpuacct/docker/a/cpu.cfs_period_us": "100000",
                "cpu,cpuacct/cpu.cfs_quota_us": "300000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "1000",
                "memory/memory.usage_in_bytes": "600",
            },
        ),
    ],
)
def test_cgroup_limits_bound_available_cores_and_memory(monkeypatch, membership, files):
    for name, content in {"membership": membership, **files}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)
    monkeypatch.setattr(resources, "_CGROUP_ROOT", Path())
    monkeypatch.setattr(resources, "_CGROUP_MEMBERSHIP_PATH", Path("membership"))
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    assert (resources.get_available_cores(), resources.get_available_memory()) == (3, 400)
