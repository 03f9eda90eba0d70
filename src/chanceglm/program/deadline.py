"""One time limit shared by the several solver calls that make up a solve."""

from __future__ import annotations

import math
import time
from numbers import Real

from chanceglm.errors import TimeLimitError

OPERATIONS_PER_SECOND = 3e10  # about what one core does in a blocked dense factorisation
UNBLOCKED = 4  # a method that reads the whole matrix for each column, as pivoting does, is 2 to 10 times slower


class Deadline:
    """The moment `seconds` from now, or never if that is None."""

    def __init__(self, seconds: float | None) -> None:
        if seconds is not None and not (isinstance(seconds, Real) and seconds >= 0):
            raise ValueError(f"time_limit must be a number of seconds, zero or more, but is {seconds!r}")
        self._end = math.inf if seconds is None else time.perf_counter() + seconds

    @property
    def remaining(self) -> float:
        """Seconds left: infinite without a limit, and never zero, which some solvers read as no limit."""
        return max(self._end - time.perf_counter(), 1e-9)

    @property
    def passed(self) -> bool:
        return time.perf_counter() >= self._end

    @property
    def limit(self) -> float | None:
        """What remains, as a `time_limit`."""
        return None if self.remaining == math.inf else self.remaining

    def require(self, operations: float = 0.0) -> None:
        """Raise TimeLimitError unless there is time for a step of so many operations, which cannot be interrupted."""
        if self.passed or operations > OPERATIONS_PER_SECOND * self.remaining:
            raise TimeLimitError("the time limit passed, or left too little for the next step")


NEVER = Deadline(None)


def factorisation_cost(rows: int, columns: int, *, is_blocked: bool = True) -> float:
    """About how many operations a dense factorisation takes, or as many as would take the same time."""
    operations = 2.0 * rows * columns * min(rows, columns)
    return operations if is_blocked else UNBLOCKED * operations
