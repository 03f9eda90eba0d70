"""One job in a process of its own, which is killed at a time or memory limit."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

import cloudpickle
import psutil

#: A job calls `announce(activity, seconds)` before each step, and has that long for it.
Announce: TypeAlias = Callable[[str, float], None]
Job: TypeAlias = Callable[[Announce], dict[str, Any]]

THREAD_VARIABLES = ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMBA", "RAYON")
POLL_SECONDS = 0.05
PATIENCE = 300.0  # seconds for a step that is off the clock
MARK = "CHANCEGLM_BENCH_JOB"  # in the environment of a job's processes, by which its orphans are found


def run_job(job: Job, *, memory_limit: float, threads: int) -> dict[str, Any]:
    """The job's result, or a `status` of "timeout", "memory" or "crashed" with a `message`. Both have `peak_memory`."""
    environment = os.environ | {f"{library}_NUM_THREADS": str(threads) for library in THREAD_VARIABLES}
    environment |= {
        "VECLIB_MAXIMUM_THREADS": str(threads),
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
    }
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "job").write_bytes(cloudpickle.dumps(job))
        (folder / "events").touch()
        environment[MARK] = name
        command = [sys.executable, "-P", "-m", "chanceglm.bench.worker", name]
        with (
            (folder / "log").open("wb") as log,
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment) as worker,
        ):
            process = psutil.Process(worker.pid)
            seen = {process}
            try:
                outcome = _watch(worker, process, seen, folder, memory_limit)
            finally:
                kill_job(process, name, seen)
    return outcome


def kill_job(worker: psutil.Process, mark: str, seen: Iterable[psutil.Process] = ()) -> None:
    """Kill the worker and all that it started, even if it is dead already. The caller is spared."""

    def kill(member: psutil.Process) -> None:
        if member.pid != os.getpid():
            with suppress(psutil.Error):
                member.kill()

    for member in (*_family(worker), *seen):
        kill(member)
    # A process group would also hold the orphans, but would keep the terminal's signals from the worker.
    for other in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if other.create_time() >= worker.create_time() and other.environ().get(MARK) == mark:
                kill(other)


def _watch(
    worker: subprocess.Popen, process: psutil.Process, seen: set[psutil.Process], folder: Path, memory_limit: float
) -> dict[str, Any]:
    activity, seconds, since, peak, pending = "starting", PATIENCE, time.monotonic(), 0, b""
    with (folder / "events").open("rb") as events:
        while True:
            code = worker.poll()
            *lines, pending = (pending + events.read()).split(b"\n")
            for event in map(json.loads, lines):
                if "result" in event:
                    result = event["result"]
                    if result.setdefault("peak_memory", None) is None:
                        result["peak_memory"] = peak
                    if result["peak_memory"] > memory_limit:
                        return _over_memory(result["peak_memory"], memory_limit, "solving")
                    return result
                activity, seconds, since = event["activity"], event["seconds"], time.monotonic()
            if code is not None:
                last = (folder / "log").read_text(errors="replace").strip().rpartition("\n")[2]
                message = f"exit code {code} while {activity}" + (f": {last[:500]}" if last else "")
                return {"status": "crashed", "message": message, "peak_memory": peak}
            seen.update(family := _family(process))
            peak = max(peak, _resident(family))
            if peak > memory_limit:
                return _over_memory(peak, memory_limit, activity)
            if time.monotonic() - since > seconds:
                return {"status": "timeout", "message": f"over {seconds:g} s while {activity}", "peak_memory": peak}
            time.sleep(POLL_SECONDS)


def _over_memory(peak: int, limit: float, activity: str) -> dict[str, Any]:
    return {"status": "memory", "message": f"over {limit / 1e9:g} GB while {activity}", "peak_memory": peak}


def _family(process: psutil.Process) -> list[psutil.Process]:
    try:
        return [*process.children(recursive=True), process]
    except psutil.Error:
        return []


def _resident(family: list[psutil.Process]) -> int:
    total = 0
    for member in family:
        with suppress(psutil.Error):
            total += member.memory_info().rss
    return total
