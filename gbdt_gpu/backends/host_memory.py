"""Refusing work that the host's memory cannot hold, before the system kills the process for it.

Only Linux says how much is left, so elsewhere nothing is refused.
"""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

ROOT = Path("/")
WORTH_ASKING = 32 << 20  # bytes; reading the system's files would slow smaller work
# For each version of control groups: where it is mounted, its files of the limit and of the bytes
# in use, and the prefix in memory.stat of totals that take in the groups below.
CONTROL_GROUPS = {
    "": ("sys/fs/cgroup", "memory.max", "memory.current", ""),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
ULIMITS = {"Max address space": "VmSize", "Max data size": "VmData"}


def require(work: str, needed: int, advice: str) -> None:
    """Raise a MemoryError if this process cannot take `needed` more bytes."""
    if needed < WORTH_ASKING or not (ROOT / "proc/meminfo").exists():
        return
    left, limit = min(_bytes_left())
    if needed > left:
        raise MemoryError(
            f"{work} needs at least {needed / 2**20:,.0f} MiB more of the host's memory, but "
            f"{limit} leaves {max(left, 0) / 2**20:,.0f} MiB. {advice}"
        )


def _bytes_left() -> Iterator[tuple[int, str]]:
    """What each limit leaves, with its name."""
    machine, process = _figures(ROOT / "proc/meminfo"), _figures(ROOT / "proc/self/status")
    swap = 1024 * machine["SwapFree"]
    yield 1024 * machine["MemAvailable"] + swap, "the machine"
    for name, soft in _figures(ROOT / "proc/self/limits").items():
        if name in ULIMITS:
            yield soft - 1024 * process[ULIMITS[name]], "this process's ulimit"
    for folder, limit_file, usage_file, total in _own_groups():
        if (limit := _text(folder / limit_file)).isdigit():
            stat = _figures(folder / "memory.stat")
            cache = stat.get(f"{total}active_file", 0) + stat.get(f"{total}inactive_file", 0)
            in_use = int(_text(folder / usage_file)) - cache
            own_swap = 0 if _text(folder / "memory.swap.max") == "0" else swap
            yield int(limit) - in_use + own_swap, "the container's limit"


def _own_groups() -> Iterator[tuple[Path, str, str, str]]:
    """This process's control group and those above it. A container sees its own as the top one."""
    for line in _text(ROOT / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers in CONTROL_GROUPS:
            mount, limit_file, usage_file, total = CONTROL_GROUPS[controllers]
            own = PurePosixPath(path.lstrip("/"))
            for group in (own, *own.parents):
                yield ROOT / mount / group, limit_file, usage_file, total


def _figures(path: Path) -> dict[str, int]:
    """Read the lines that give a name and then a number."""
    found = re.findall(r"^(\w+(?: [a-z]+)*):?[ \t]+(\d+)", _text(path), re.MULTILINE)
    return {name: int(number) for name, number in found}


def _text(path: Path) -> str:
    return path.read_text(errors="replace").strip() if path.exists() else ""
