"""How much more memory this process may take: the least of what each authority allows."""

import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil


class _Ledger(NamedTuple):
    """Where one version of Linux's control groups, which limit containers, keeps its figures."""

    mount: str
    limit: str
    usage: str
    #: The lines of ``memory.stat`` for cached files. They count as used, but are given up on
    #: demand, even those that were read lately. Shared memory is not, and is in neither line.
    cache: tuple[str, ...]


#: By the controller's name in ``/proc/self/cgroup``: version 2 has none, and version 1 has one.
_LEDGERS = {
    "": _Ledger("sys/fs/cgroup", "memory.max", "memory.current", ("active_file", "inactive_file")),
    "memory": _Ledger(
        "sys/fs/cgroup/memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
}


def free() -> float:
    """Return the bytes that can still be allocated."""
    machine = psutil.virtual_memory().available
    return float(max(min([machine, *_under_ulimit(), *under_control_groups(Path("/"))]), 0))


def _under_ulimit() -> Iterator[int]:
    """Yield the room under ``ulimit -v`` and ``ulimit -d``, on the systems that enforce them."""
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        held = process.memory_info()
        for resource, used in ((psutil.RLIMIT_AS, held.vms), (psutil.RLIMIT_DATA, held.data)):
            soft, _ = process.rlimit(resource)
            if soft != psutil.RLIM_INFINITY:
                yield soft - used


def under_control_groups(root: Path) -> Iterator[float]:
    """Yield the room in this process's control group, and in each group that contains it."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controller, name = line.split(":", 2)
        if ledger := _LEDGERS.get(controller):
            # Inside a container the group is mounted at the top, and its full path is missing.
            group = PurePosixPath(name.lstrip("/"))
            for level in (group, *group.parents):
                yield _room(root / ledger.mount / level, ledger)


def _room(group: Path, ledger: _Ledger) -> float:
    try:
        limit, usage = (int((group / name).read_text()) for name in (ledger.limit, ledger.usage))
        counts = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
    except (OSError, ValueError):  # there is no such group, or its limit is the word "max"
        return math.inf
    return limit - usage + sum(int(counts.get(line, 0)) for line in ledger.cache)
