"""The refusal of work that cannot fit in memory."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

UNCHECKED_BYTES = 1 << 26  # less than the libraries themselves take, so not worth reading the limits for
OWN_GROUPS = Path("/proc/self/cgroup")
GROUPS = Path("/sys/fs/cgroup")


class TooLargeError(ValueError):
    """The work would not fit in memory. A caller that can do without it catches this."""


def require_memory(size: float, what: str) -> None:
    """Raise TooLargeError if `what`, of about `size` bytes, would take more than half of the memory at hand."""
    if size <= UNCHECKED_BYTES:
        return
    memory, source = min(_limits())
    if size > memory / 2:
        raise TooLargeError(
            f"{what} would take about {size / 1e9:,.1f} GB, over the limit of {memory / 2e9:,.1f} GB (half of {source})"
        )


def _limits() -> Iterator[tuple[int, str]]:
    yield psutil.virtual_memory().total, "this machine's memory"
    yield from ((limit, "this container's memory") for limit in _container_limits())
    yield from ((room, "what this process's memory limit leaves") for room in _process_room())


def _container_limits() -> Iterator[int]:
    """The limits of this process's control groups and of all above them, in both versions of Linux's cgroups.

    A container may see its own group as the root, and the folders on the way to it are then missing.
    """
    for line in OWN_GROUPS.read_text().splitlines() if OWN_GROUPS.exists() else ():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            root, name = GROUPS, "memory.max"
        elif "memory" in controllers.split(","):
            root, name = GROUPS / "memory", "memory.limit_in_bytes"
        else:
            continue
        own = PurePosixPath(group.lstrip("/"))
        for folder in (own, *own.parents):
            with suppress(OSError, ValueError):  # no such file, or "max" for no limit
                yield int((root / folder / name).read_text())


def _process_room() -> Iterator[int]:
    """What the limits of `ulimit -v` and `ulimit -d` leave. They count mapped memory, of which libraries hold much."""
    if not hasattr(psutil, "RLIMIT_AS"):  # only Linux and FreeBSD enforce them
        return
    process = psutil.Process()
    used = process.memory_info()
    for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
        if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
            yield max(limit - taken, 0)
