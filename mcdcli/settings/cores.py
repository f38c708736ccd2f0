"""How many cores this process may use."""

import math
import os
from pathlib import Path

from mcdcli.settings.declarations import Settings


def available_threads(settings: Settings) -> int:
    if settings.threads:
        return settings.threads
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(
        1, min([cores, *map(math.ceil, cpu_quotas(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")))])
    )


def cpu_quotas(membership: Path, root: Path) -> list[float]:
    """Return the limits, in cores, of this process's control group and of those above it."""
    groups = [Path(line.rpartition(":")[2].lstrip("/")) for line in _read(membership).splitlines()]
    folders = {root / each for group in [*groups, Path()] for each in (group, *group.parents)}
    limits = [_read(folder / "cpu.max").split() for folder in folders]
    limits.append([_read(root / "cpu" / f"cpu.cfs_{part}_us").strip() for part in ("quota", "period")])
    return [int(each[0]) / int(each[1]) for each in limits if len(each) == 2 and all(map(str.isdigit, each))]


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
