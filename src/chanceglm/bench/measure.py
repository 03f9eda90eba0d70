"""The jobs of a benchmark's processes: timing one contestant on one case, and finding a case's reference."""

from __future__ import annotations

import gc
import math
import pickle
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from chanceglm.bench.cases import Arrays, Case
from chanceglm.bench.contestants import Answer, Contestant
from chanceglm.bench.judge import Submission, badness, find_reference, judge, verdict_of
from chanceglm.bench.process import PATIENCE, Announce
from chanceglm.bench.records import Reference, Settings
from chanceglm.errors import SolveError, TimeLimitError, UnsupportedError

MINIATURE_SECONDS = 1.0  # a search uses what it is given, so it gets little to warm up in
MAKING, DECLARING = "making the arrays", "declaring the problem"


def is_fault_of_case(message: str) -> bool:
    """Whether `run_job` says that a process died or stalled in the case's own code."""
    return re.match(rf"(exit code \S+|over \S+ s) while ({MAKING}|{DECLARING})", message) is not None


def reference_job(case: Case, settings: Settings, announce: Announce) -> dict[str, Any]:
    announce("finding the reference", max(PATIENCE, settings.time_limit))
    return find_reference(case)


def timing_job(
    case: Case,
    contestant: Contestant,
    reference: Reference,
    settings: Settings,
    accuracy: float,
    tol: float,
    launched: float,
    announce: Announce,
) -> dict[str, Any]:
    """The fields of a Run. The contestant is given `tol` and judged at `accuracy`."""
    startup = time.time() - launched if settings.cold else 0.0
    if case.miniature is not None and not settings.cold:
        announce(MAKING, PATIENCE)
        arrays = case.miniature()
        with _turn_of_contestant(case, announce, "warming up", max(60.0, settings.time_limit)), suppress(SolveError):
            contestant.solve(case, arrays, tol=tol, time_limit=MINIATURE_SECONDS)
        del arrays
    announce(MAKING, PATIENCE)
    found: dict[str, Any] = {"base_memory": psutil.Process().memory_info().rss}
    arrays = case.arrays()
    found["input_bytes"] = sum(getattr(array, "nbytes", 0) for array in arrays.values()) or None
    gc.collect()
    gc.freeze()  # so that collecting between repeats is quick, and leaves the caches warm

    samples: list[tuple[float, float, float]] = []
    submissions: dict[bytes, dict[str, Any]] = {}  # pickled, which copies them and merges the equal ones
    is_warm, wanted = settings.cold, 1 if settings.cold else settings.repeats
    while len(samples) < wanted:
        gc.collect()
        is_first_call = not is_warm and case.miniature is None
        allowed = settings.time_limit + (10.0 if is_first_call else 0.0)  # for the imports
        try:
            with _turn_of_contestant(case, announce, "solving", allowed):
                answer, seconds = _timed(contestant, case, arrays, tol, settings.time_limit)
        except SolveError as error:
            return found | {"status": _failure(error), "message": str(error), "peak_memory": _peak_memory()}
        if seconds > allowed:
            return found | {"status": "timeout", "message": f"over {settings.time_limit:g} s while solving"}
        if not is_first_call and seconds > settings.once_above and not samples:
            is_warm, wanted = True, 1
        if is_warm:
            compiling = min(_amount(answer.compile_time), seconds)
            verifying = min(_amount(answer.verify_time), seconds - compiling)
            samples.append((seconds + startup, compiling + startup, verifying))
            submissions[pickle.dumps(Submission.of(answer))] = _remarks(answer)
        is_warm = True
        del answer  # its memory is not the next one's

    found |= {
        "times": [total for total, _, _ in samples],
        "compile_times": [compiling for _, compiling, _ in samples],
        "solve_times": [total - compiling - verifying for total, compiling, verifying in samples],
        "verify_times": [verifying for _, _, verifying in samples],
        "peak_memory": _peak_memory(),
    }
    judged = []
    for pickled, remarks in submissions.items():
        submission, arrays = pickle.loads(pickled), {}
        if submission.verdict is None:
            announce(MAKING, PATIENCE)
            arrays = case.arrays()  # afresh, since the contestant could have changed them
        announce("judging", PATIENCE)
        judged.append(remarks | judge(case, arrays, submission, reference, accuracy))
    return found | max(judged, key=badness)


@contextmanager
def _turn_of_contestant(case: Case, announce: Announce, activity: str, seconds: float) -> Iterator[None]:
    """An exception is the contestant's only if the case can be declared and compiled without it."""
    announce(activity, seconds)
    try:
        yield
    except SolveError:
        raise
    except Exception:
        announce(DECLARING, PATIENCE)
        with suppress(SolveError):
            case.declare(**case.arrays()).compile()
        announce(activity, seconds)
        raise


def _remarks(answer: Answer) -> dict[str, Any]:
    claim = answer.verdict if answer.solution is None else answer.solution.status
    return {
        "claim": None if claim is None else str(claim),
        "iterations": int(_amount(answer.iterations)),
        "message": str(answer.message),
    }


def _amount(reported: float | None) -> float:
    """A contestant's own time or count. One that is unknown or impossible is zero."""
    return float(reported) if reported is not None and 0 < reported < math.inf else 0.0


def _timed(contestant: Contestant, case: Case, arrays: Arrays, tol: float, time_limit: float) -> tuple[Answer, float]:
    began = time.perf_counter()
    try:
        answer = contestant.solve(case, arrays, tol=tol, time_limit=time_limit)
    except SolveError as error:
        if not (verdict := verdict_of(error)):
            raise
        answer = Answer(verdict=verdict)
    seconds = time.perf_counter() - began
    if not isinstance(answer, Answer):
        raise TypeError(f"contestant {contestant.name!r} must return an Answer, not {type(answer).__name__}")
    return answer, seconds


def _failure(error: SolveError) -> str:
    if isinstance(error, UnsupportedError):
        return "unsupported"
    return "timeout" if isinstance(error, TimeLimitError) else "failed"


def _peak_memory() -> int | None:
    """The exact peak of resident memory on Linux. Elsewhere the watching process's samples stand in."""
    status = Path("/proc/self/status")
    match = re.search(r"VmHWM:\s*(\d+) kB", status.read_text()) if status.exists() else None
    return 1024 * int(match[1]) if match else None
