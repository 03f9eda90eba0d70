"""A solve in a process of its own, which can be ended when its time is up or the user presses Ctrl-C.

Outside solvers look at the clock only between iterations. On a large program, cvxpy's compilation, a presolve or
one factorisation can take many times the limit, and nothing within the process can interrupt them.
"""

from __future__ import annotations

import math
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import cloudpickle

from chanceglm.backends.base import Result
from chanceglm.program import Program
from chanceglm.program.deadline import Deadline

FEW_ENTRIES = 100_000  # a solver's longest step on fewer takes about as long as starting a process
ENTRIES_PER_SECOND = 10_000  # with fewer for each second of the limit, that step is a small part of it
LEAST_GRACE = 0.25  # seconds past the limit, for a solver that stopped by itself to hand over its point
GRACE_SHARE = 0.05  # of the limit, if that is longer


def solve_within(
    time_limit: float | None,
    solve: Callable[[Program, Deadline], Result],
    program: Program,
    most_entries: float = math.inf,
) -> Result:
    """Call `solve`, in another process if the program is large for the time limit or has more than `most_entries`."""
    deadline = Deadline(time_limit)
    entries = sum(rows.stored_entries for rows in program.maps())
    if entries <= min(most_entries, max(FEW_ENTRIES, ENTRIES_PER_SECOND * deadline.remaining)):
        return solve(program, deadline)
    if deadline.passed:
        return Result("time_limit", message="the time limit passed before the solver began")
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = Path(folder, "solve.pickle")
        with path.open("wb") as file:
            cloudpickle.dump((solve, program, time.time() + deadline.remaining), file)
        return _outcome(path, deadline.limit)


def _outcome(path: Path, time_limit: float | None) -> Result:
    """Have a child process replace the task in the file by its outcome."""
    seconds = None if time_limit is None else time_limit + max(LEAST_GRACE, GRACE_SHARE * time_limit)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    try:
        child = subprocess.run([sys.executable, "-P", "-m", __name__, path], env=environment, timeout=seconds)
    except subprocess.TimeoutExpired:
        return Result("time_limit", message="the solver was ended at the time limit")
    if child.returncode:
        return Result("failed", message=f"the solver's process ended with code {child.returncode}")
    outcome = pickle.loads(path.read_bytes())
    if isinstance(outcome, BaseException):
        raise outcome
    for attempt in outcome.attempts:  # the child's log went nowhere
        attempt.logged()
    return outcome


def _work(path: Path) -> None:
    """The child's part. Its deadline comes as a time of day, the one clock that processes are sure to share."""
    outcome: Result | BaseException
    try:
        with path.open("rb") as file:
            solve, program, end = pickle.load(file)
        outcome = solve(program, Deadline(max(end - time.time(), 0.0)))
    except (Exception, KeyboardInterrupt) as error:
        outcome = error
    path.write_bytes(cloudpickle.dumps(outcome))


if __name__ == "__main__":
    _work(Path(sys.argv[1]))
