"""What this machine can compute on."""

import os
from pathlib import Path

lazy import torch


def gpu_count() -> int:
    """How many GPUs torch can use. With too old a driver, it lists some that it cannot."""
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def memory_limit(root: Path = Path("/")) -> float:
    """The bytes that this job may use: the machine's, or fewer under Slurm or in a container. Linux only."""
    membership = root / "proc/self/cgroup"
    if not membership.exists():
        return float("inf")
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for line in membership.read_text().splitlines():
        _, controller, path = line.split(":", 2)
        name = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller)  # cgroups 2 and 1
        group = Path(path.lstrip("/"))
        files = (root / "sys/fs/cgroup" / controller / one / name for one in (group, *group.parents) if name)
        values = (file.read_text().strip() for file in files if os.access(file, os.R_OK))
        limits += [int(value) for value in values if value.isdigit()]
    return min(limits)
