"""One time limit shared by the several solver calls that make up a solve."""

from __future__ import annotations

import math
import time


class Deadline:
    def __init__(self, seconds: float | None) -> None:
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
