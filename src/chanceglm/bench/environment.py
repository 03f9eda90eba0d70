"""The machine and the versions that a result belongs to."""

from __future__ import annotations

import platform
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, packages_distributions, version
from pathlib import Path

import psutil
from threadpoolctl import threadpool_info

from chanceglm.bench.records import Session, Settings

DISTRIBUTIONS = ("chanceglm", "numpy", "scipy", "cvxpy", "clarabel", "scs", "ecos", "cvxopt", "scikit-learn")


def describe_session(settings: Settings, packages: Iterable[str]) -> Session:
    """`packages` are import names, beyond the ones that are always recorded."""
    others = set(packages) - set(DISTRIBUTIONS)
    providers = packages_distributions() if others else {}
    versions = {"python": platform.python_version()}
    for name in (*DISTRIBUTIONS, *(name for package in sorted(others) for name in providers.get(package, ()))):
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    blas = {f"{pool['internal_api']} {pool['version']}" for pool in threadpool_info() if pool["user_api"] == "blas"}
    machine = {
        "processor": _processor(),
        "cores": psutil.cpu_count(),
        "memory": psutil.virtual_memory().total,
        "system": platform.platform(),
        "blas": ", ".join(sorted(blas)),
    }
    return Session(datetime.now(UTC).isoformat(timespec="seconds"), asdict(settings), machine, versions)


def _processor() -> str:
    table = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.+)", table.read_text()) if table.exists() else None
    return match[1] if match else platform.processor() or platform.machine()


def session_lines(session: Session) -> list[str]:
    """A sentence each for the machine, the versions and the settings."""
    machine = session.machine | {"memory": f"{session.machine.get('memory', 0) / 1e9:.0f} GB"}
    parts = {"Machine": machine, "Versions": session.versions, f"Settings of {session.started}": session.settings}
    return [f"{title}: {', '.join(f'{key} {value}' for key, value in part.items())}." for title, part in parts.items()]
