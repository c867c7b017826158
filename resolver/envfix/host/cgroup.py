"""The limits and counters of this process's control groups, v1 and v2."""

from pathlib import Path

from envfix.host import procfs

_NO_LIMIT = 1 << 62  # v1 writes "none" as a number close to 2^63


def memory_limit(root: Path = procfs.ROOT) -> int | None:
    """The smallest limit on the way up, in bytes: the leaf often has none."""
    limits = []
    for group in _groups(root, "memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            text = procfs.read(group / name)
            if text.isdecimal() and int(text) < _NO_LIMIT:
                limits.append(int(text))
    return min(limits, default=None)


def cpu_quota(root: Path = procfs.ROOT) -> float | None:
    """The smallest quota on the way up, as a number of cores."""
    quotas = []
    for group in _groups(root, "cpu"):
        if v2_setting := procfs.read(group / "cpu.max"):
            quota, period = v2_setting.split()
        else:
            quota = procfs.read(group / "cpu.cfs_quota_us")
            period = procfs.read(group / "cpu.cfs_period_us")
        if quota.isdecimal() and period.isdecimal():
            quotas.append(int(quota) / int(period))
    return min(quotas, default=None)


def oom_kills(root: Path = procfs.ROOT) -> int | None:
    """How many processes of our own group the kernel has killed for memory, if it counts them."""
    for group in _groups(root, "memory"):
        for name in ("memory.events", "memory.oom_control"):
            if (count := procfs.counters(group / name).get("oom_kill")) is not None:
                return count
    return None


def _groups(root: Path, controller: str) -> list[Path]:
    """Our group's folder and those of its parents. On a hybrid host, v1 wins."""
    lines = [line.split(":", 2) for line in procfs.read(root / "proc/self/cgroup").splitlines()]
    v1_paths = [path for _, controllers, path in lines if controller in controllers.split(",")]
    v2_paths = [path for _, controllers, path in lines if not controllers]
    if not v1_paths and not v2_paths:
        return []
    for mount in reversed(procfs.mounts(root)):
        if v1_paths:
            if mount.filesystem == "cgroup" and controller in mount.options:
                return _folders_upwards(root, mount, Path(v1_paths[0]))
        elif mount.filesystem == "cgroup2":
            return _folders_upwards(root, mount, Path(v2_paths[0]))
    return []


def _folders_upwards(root: Path, mount: procfs.Mount, group: Path) -> list[Path]:
    top = root / mount.point.relative_to("/")
    if not group.is_relative_to(mount.source_root):
        # A container may have only its own group mounted, while the path is still the host's.
        return [top]
    inside = group.relative_to(mount.source_root)
    return [top / folder for folder in (inside, *inside.parents)]
